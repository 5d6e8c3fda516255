patterns:
  call: 'फ़ोन|फोन|नंबर|कॉल|मोबाइल'
  emergency: '(?!)'
  year_before: '(?:सन्?|वर्ष|साल|<month>,?) '
range: '{} से {}'
minus: माइनस
fractions: {1/2: आधा, 1/3: एक तिहाई, '*/4': '{1:numbering} चौथाई', '*/*': '{1:numbering} बटा {2:numbering}'}
mixed_fraction: '{} सही {}'
scales: {हज़ार: हज़ार, हजार: हजार, लाख: लाख, करोड़: करोड़, अरब: अरब}
currency_signs: {रु.: INR, रु: INR, Rs: INR, Rs.: INR}
currencies: {INR: [रुपया/रुपये, पैसा/पैसे], USD: [डॉलर, सेंट], EUR: [यूरो, सेंट]}
unit_signs: {किमी: length-kilometer, कि.मी.: length-kilometer, किग्रा: mass-kilogram, सेमी: length-centimeter}
units: {concentr-percent: प्रतिशत}
number_rules:
  '(?<=<year_before>)(1[1-9])(?:00|(\d\d))<over>': '{1} सौ {2:value}'
  '<alone>(1[1-9])(?:00|(\d\d))(?= (?:में|से|तक|का|की|के|ई))': '{1} सौ {2:value}'
  '<alone>(<hour>):00<over>(?: बजे)?': '{1:value} बजे'
  '<alone>(<hour>):(<minute>)<over>(?: बजे)?': '{1:value} बजकर {2:value} मिनट'
  '<alone>(\d{1,4})(?:वाँ|वां|ला|रा|था)<end>': '{1:ordinal-masculine}'
  '<alone>(\d{1,4})(?:वीं|वी|ली|री|थी)<end>': '{1:ordinal-feminine}'
  '<alone>(\d{1,4})(?:वें|वे|ले|रे|थे)<end>': '{1:ordinal-masculine-oblique}'
corrections: {'(?<=[^ ])वी$': वीं}
abbreviations: {डॉ.: डॉक्टर, प्रो.: प्रोफ़ेसर}
symbols: {'&': और, +: प्लस, '=': बराबर}
address: {.: डॉट, '@': ऐट, /: स्लैश, '-': डैश, _: अंडरस्कोर}

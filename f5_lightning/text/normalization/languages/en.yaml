patterns:
  call: '(?i:\b(?:call|dial|phone|ring|text|tel|fax|number is)(?:ed|ing)?\b)'
  emergency: '911|999|112|111|411|311|988'
  counted: '[%$€]|people|times|(?!was|is|as)[a-z]+s\b'
  link: >-
    (?:a|an|the|and|or|but|so|if|as|at|by|for|from|in|into|of|on|to|with|per|each|is|was|are|were|has|had|have|that|which|when|after|before|it|he|she|they|we|you|I|this|now|today|back|more|less|off|up|down|away|ago|last|next|will|would)\b
  plural: ' (?:people|men|women|children|feet|yen|percent|(?!was|is|has|as|his|this|its|us)[a-z]+[^su\W]s)\b'
  meridiem: ' ?(?|([ap])\.? ?m|([AP])\.? ?M)\b(?:\.(?! *$| +\p{Lu}))?'
  named_month: '(?=\p{Lu})<month>'
  date: '(?:the [\w-]+ of )?<named_month>'
  decade_after: '(?i:\b(?:the|his|her|their|my|your|our|early|mid|late|and|or|to|0s,?)[ -]|^)'
  numbered: >-
    Chapter|CHAPTER|Part|PART|Book|BOOK|Volume|VOLUME|Vol\.|Act|ACT|Scene|SCENE|Section|Canto|CANTO|Psalm|Article|Title|Appendix|Phase|Stage|Type|Class|Level|Grade|Episode|War|WAR|Bowl|Mark|Table|Figure
  ruler: >-
    Henry|Edward|George|William|Charles|James|Richard|Elizabeth|Mary|Louis|Philip|Frederick|Alexander|Nicholas|Peter|Catherine|Napoleon|Leo|Pius|Benedict|Gregory|Paul|John|Francis|Ferdinand|Ivan|Wilhelm|Ramses|Constantine
  royal: 'King|Queen|Pope|Emperor|Empress|Tsar|Czar|Prince|Kaiser'
point: point
range: '{} to {}'
forms:
  - {say: digits, number: '\d{4,}', before: '\b(?!AD|BC)[A-Z]{1,3}'}
  - {say: numbering, before: '(?i:\b(?:total|sum|price|score|count|answer|population|only|nearly|than)(?: is| was| of|:)? )'}
  - {say: digits, number: '\d{3,}', before: '(?i:\b(?:zip|pin|code|passcode|extension|ext\.|account|ID)(?: number)?(?: is| was|:)? )'}
  - {say: numbering-year, number: '1[1-9]\d\d|20\d\d', after: '(?!<plural>)'}
  - {say: numbering-year, number: '10\d\d', before: '(?i:\b(?:in|of|since|until|by|from|year|AD) |<month>[^.]{0,15} )', after: '(?!<plural>)'}
fractions:
  1/2: one half
  1/4: one quarter
  '*/2': '{1:numbering} halves'
  '*/4': '{1:numbering} quarters'
  1/*: 'one {2:ordinal}'
  '*/*': '{1:numbering} {2:ordinal}s'
mixed_fraction: '{} and {}'
corrections:
  '\baM\b': AM
  '\bpM\b': PM
  ' and one (half|quarter|third)\b': ' and a \1'
  '\bone one hundredth': one hundredth
  '(?<=\w)ys\b(?<=tys)': ies
  '\bone half (?=mile|hour|inch|pound|meter|liter|kilo)': 'half a '
scales: {
  thousand: thousand, million: million, Million: million, billion: billion, Billion: billion, trillion: trillion,
  Trillion: trillion, lakh: lakh, crore: crore, bn: billion, k: thousand, M: million,
}
money_scales: {K: thousand, m: million, mn: million, MM: million, B: billion, b: billion, T: trillion, tn: trillion}
attributive: {before: '(?i:\b(?:an?|another|every|each|the|this|his|her|its|their|our|my|your|two|three|four|five|few|some) )', after: ' (?!<link>|[a-z]+ed\b|went|came|took|spent|left|paid)[a-z]'}
currency_signs: {Rs: INR, Rs.: INR}
currencies:
  USD: [dollar/dollars, cent/cents]
  EUR: [euro/euros, cent/cents]
  GBP: [pound/pounds, penny/pence]
  INR: [rupee/rupees, paisa/paise]
  RUB: [ruble/rubles, kopeck/kopecks]
  JPY: [yen]
  CNY: [yuan]
  KRW: [won]
money: '{whole} and {cents}'
unit_signs: {
  ft: length-foot, mi: length-mile, yd: length-yard, lb: mass-pound, lbs: mass-pound, oz: mass-ounce,
  fl oz: volume-fluid-ounce, tsp: volume-teaspoon, tbsp: volume-tablespoon, gal: volume-gallon,
  inch: length-inch, mAh: milliamp-hour, sq ft: area-square-foot, kph: speed-kilometer-per-hour, hr: duration-hour, hrs: duration-hour,
  mins: duration-minute, sec: duration-second, secs: duration-second, Mbps: megabits-per-second, ¢: cent,
}
units:
  megabits-per-second: megabit per second/megabits per second
  milliamp-hour: milliamp hour/milliamp hours
  cent: cent/cents
word_rules:
  '(?<=\b<numbered> )(?!I (?!<link>)\p{Ll}|I''|[CL]\b)(<roman>)': '{1:value}'
  '(?<=(?i:\b(?:chapter|volume|part|act|scene|book|phase|type|stage)) )(<clear_roman>)': '{1:value}'
  'I\b(?<=\b(?:World War|Type|Phase|Stage|Class|Chapter|Volume) I)(?!'')': '1'
  '(?=[IVX])(?<=\b<royal> (?:\p{Lu}\w+ ){1,2})(?!I (?:am|have|think)\b|I'')(<roman>)': 'the {1:ordinal}'
  '(?=[IVX])(?<=\b<ruler> )(<clear_roman>|[VX]\b(?!\. \p{Lu})|I(?=[,;]|\.(?! \p{Lu})|[''’]s| of\b))': 'the {1:ordinal}'
  '(?=[IVX])(?<!\b(?:an|the|An|The) )\b(?!IV (?:drip|line|fluid|bag))(<clear_roman>)': '{1:value}'
  'St\b(?<!\w..)(?<!(?:\d(?:st|nd|rd|th)|\p{Ll} \p{Lu}\w+|\d \p{Lu}\w+) St)\.?(?= \p{Lu})': Saint
  'St\b(?<=\w St)(?:\.(?! *$| \p{Lu}))?': Street
  'Dr\b(?<=\d (?:\p{Lu}\w+ ){1,2}Dr)(?:\.(?! *$| \p{Lu}))?': Drive
  'Ms\b(?<!\w..)\.?(?= \p{Lu})': Miz
  '&c\b(?:\.(?! *$| \p{Lu}))?': et cetera
number_rules:
  '\b(?i:nos?)\.(?! \d+<plural>) ?(?=\d)|[#№](?=\d)': number
  '\b(?i:fig)\. ?(?=\d)': figure
  '\b(?i:vol)\. ?(?=\d)': volume
  '\b(?i:ch|chap)\. ?(?=\d)': chapter
  '\bpp\. ?(?=\d)': pages
  '\bp\. ?(?=\d)': page
  '\bv(?=\d+\.\d)': version
  '§ ?(?=\d)': section
  '(?<![\w)] ?)~(?=[$€£]?\d)|(?<=\p{L} )~(?=[$€£]?\d)': about
  '\bJan\.?(?= \d)|(?<=\d )Jan\b(?:\.(?= \d))?': January
  '\bFeb\.?(?= \d)|(?<=\d )Feb\b(?:\.(?= \d))?': February
  '\bMar\.?(?= \d)|(?<=\d )Mar\b(?:\.(?= \d))?': March
  '\bApr\.?(?= \d)|(?<=\d )Apr\b(?:\.(?= \d))?': April
  '\bJun\.?(?= \d)|(?<=\d )Jun\b(?:\.(?= \d))?': June
  '\bJul\.?(?= \d)|(?<=\d )Jul\b(?:\.(?= \d))?': July
  '\bAug\.?(?= \d)|(?<=\d )Aug\b(?:\.(?= \d))?': August
  '\bSept?\.?(?= \d)|(?<=\d )Sept?\b(?:\.(?= \d))?': September
  '\bOct\.?(?= \d)|(?<=\d )Oct\b(?:\.(?= \d))?': October
  '\bNov\.?(?= \d)|(?<=\d )Nov\b(?:\.(?= \d))?': November
  '\bDec\.?(?= \d)|(?<=\d )Dec\b(?:\.(?= \d))?': December
  '(?<=<named_month> )(<day>) ?[-–] ?(<day>)\b<over>': '{1:ordinal} to {2:ordinal}'
  '(?:\b[Tt]he )?<alone>\b(<day>)(?:st|nd|rd|th)? (<named_month>)\b(?! \d\d?\b)': 'the {1:ordinal} of {2}'
  '(?<=<named_month> )(<day>)\b<over>(?!<plural>)': '{1:ordinal}'
  '(?<=\d|[ap]m|[AP]M) ?[-–] ?(?=\d\d?(?::\d\d|<meridiem>))': ' to '
  '<alone>(\d\d?):(<minute>):(<minute>)<over>': '{1:value} hours {2:value} minutes and {3:value} seconds'
  '<alone>(<hour>)(?:[:.]00)?<meridiem>': '{1:value} {2}M'
  '<alone>(<hour>)[:.](<minute>)<meridiem>': '{1:value}:{2} {3}M'
  '<alone>(0?[1-9]|1[0-2]):00<over>(?: o[''’]clock)?': "{1:value} o'clock"
  '<alone>(<hour>):00<over>': '{1:value} hundred'
  '<alone>(<hour>):0(\d)<over>': '{1:value} oh {2}'
  '<alone>(<hour>):(<minute>)<over>': '{1:value} {2}'
  '<alone>([1-9]\d{0,2}),(\d{3})(?i:st|nd|rd|th)\b': '{1}{2}th'
  '<alone>(\d{1,15})(?i:st|nd|rd|th)\b': '{1:ordinal}'
  '<alone>(1\d\d0|20\d0)[''’]?s\b': '{1:numbering-year}s'
  '(?:(?<!\w)[''’]|(?<=<decade_after>))([1-9]0)[''’]?s\b': '{1:numbering}s'
  '(?<=\d) ?s\b': ' sec'
  '(?<=\d) ?sq\. ?ft\b': ' sq ft'
  '(?<=\d ?ft\.? \d\d?) ?in\b|(?<=\d) ?in\.(?= \p{Ll})': ' inch'
  '\bMon\b\.?(?=,? <date>)': Monday
  '\bTues?\b\.?(?=,? <date>)': Tuesday
  '\bWed\b\.?(?=,? <date>)': Wednesday
  '\bThu(?:rs)?\b\.?(?=,? <date>)': Thursday
  '\bFri\b\.?(?=,? <date>)': Friday
  '\bSat\b\.?(?=,? <date>)': Saturday
  '\bSun\b\.?(?=,? <date>)': Sunday
  '(?<=\d)([''′]) ?(\d\d?)(?:["″]|'''')': 'foot {2}'
  '(?<=\d) ?[x×] ?(?=\d)': ' by '
  '(?<=\d)x\b': times
  '(?<=\d) ?\* ?(?=\d)': ' times '
  '(?<=\d) [-−] (?=\d+ ?=)': ' minus '
  '<alone>(\d{1,4}) - (\d{1,4})<over>': '{1}–{2}'
  '(?<=\d ?V(?: and|,| at)? \d{1,3}) ?A\b': ' amps'
  '(?<=\d ?)<(?= ?\d)|(?<!\S)<(?= ?\d)': less than
  '(?<=\d ?)>(?= ?\d)|(?<!\S)>(?= ?\d)': greater than
  '(?<=\d)(?:²|\^2\b)': squared
  '(?<=\d)(?:³|\^3\b)': cubed
  '(?<=\d)\^(?=-?\d)': to the power of
  '(?<=\d\w{0,4})/(?=(?:hour|day|week|month|year|night|person|kg|lb)\b)': ' per '
  '(?<=\.\d|(?i:rated|rating|scored?|gave it|give it) (?:of )?\d\d?)/(?=(?:5|10|100)<over>)': ' out of '
  '<alone>24/7<over>': 24 7
  '<alone>(\d\d?):(\d)<over>': '{1} to {2}'
  '(?<=(?i:\bbetween) [$€£]?\d[\d,.]{0,12})[-–](?=\d)': ' and '
  '(?<![\d] ?)1[/⁄]2 (?=cup|teaspoon|tablespoon|mile|pound)': 'half a '
abbreviations: {
  Mr.: Mister, Mr: Mister, Mrs.: Missus, Mrs: Missus, Dr.: Doctor, Dr: Doctor, Prof.: Professor, Rev.: Reverend,
  Capt.: Captain, Col.: Colonel, Gen.: General, Lt.: Lieutenant, Sgt.: Sergeant, Gov.: Governor, Sen.: Senator,
  Hon.: Honorable, Mt.: Mount, Messrs.: Messieurs, vs.: versus, vs: versus, e.g.: for example, i.e.: that is,
  cf.: compare, viz.: namely, approx.: approximately, w/o: without, w/: with,
}
final_abbreviations: {
  etc.: et cetera, Jr.: Junior, Sr.: Senior, Esq.: Esquire, Inc.: Incorporated, Ltd.: Limited, Corp.: Corporation,
  Co.: Company, Bros.: Brothers, Dept.: Department, Ave.: Avenue, Blvd.: Boulevard, Rd.: Road,
}
symbols: {
  '&': and, +: plus, '=': equals, ×: times, ÷: divided by, ±: plus or minus, ≈: approximately, '@': at, '%': percent,
  °: degrees, ≤: at most, ≥: at least, →: to, $: dollars, £: pounds, €: euros,
}
address: {.: dot, '@': at, /: slash, '-': dash, _: underscore, ':': colon, +: plus}

decimals: number
currency_signs: {TL: TRY}
currencies: {TRY: [lira, kuruş], USD: [dolar, sent], EUR: [avro, sent]}
scales: {bin: bin, milyon: milyon, milyar: milyar}
units: {concentr-percent: 'yüzde {}'}
number_rules:
  '% ?(?=\d)': yüzde
  '<alone>(\d{1,3})\.(?= \p{Ll}| (?:Dünya|Cadde|Sokak|Bölüm))': '{1:ordinal}'
  '<alone>(\d{1,15})[''’](\p{Ll}+)': '{1:numbering}{2}'
symbols: {'&': ve, +: artı}

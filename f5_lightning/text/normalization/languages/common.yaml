# Entries shared by all languages. ../language_table.py describes the keys.
patterns:
  start: '(?:(?<![\p{Latin}\p{Cyrillic}])|(?!\p{L}))'
  end: '(?![\p{Latin}\p{Cyrillic}\p{Devanagari}])'
  alone: '(?<![\d$€£¥₹#]|\d[.,:/])'
  over: '(?!\d|[.,:/]\d)'
  minus: '(?<![\p{Latin}\p{Cyrillic}\p{Devanagari}\d)%.,!?''"-])(?<!\d )-|(?<!\d ?)−'
  hour: '[01]?\d|2[0-4]'
  minute: '[0-5]\d'
  day: '0?[1-9]|[12]\d|3[01]'
  year: '1\d{3}|20\d\d'
  roman: '(?=[IVXLC])C{0,3}(?:XC|XL|L?X{0,3})(?:IX|IV|V?I{0,3})\b'
  # These are neither words nor initials.
  clear_roman: '(?=[IVX]{2})(?!XXX?\b)X{0,3}(?:IX|IV|V?I{0,3})\b'
  million: '(?!)'
  domain: 'com|org|net|edu|gov|io|ai|dev|app|info|co|uk|de|fr|ru|cn|jp|kr|br|eu|vn'
  call: '(?i:tel|fax)'
  emergency: '112|911'
  phone: '(?<![\d+]|\d[.,])(?:<international>|<national>|<announced>|<long_code>)(?!\d)'
  international: '\+\d{1,3}(?=(?:[ .()-]{0,2}\d){7})(?:[ .-]?\(?\d{1,12}+\)?){1,6}(?<=\d)<over>'
  national: '<bracketed>|<zero_first>|<hyphenated>|\d{3}\.\d{3}\.\d{4}'
  bracketed: '(?:1[ -])?\(\d{2,4}\) ?\d{3,5}[ -]?\d{4}'
  zero_first: '(?<!\d[ :])0(?=(?:[ ./-]?\d){8})\d{1,4}(?:[ ./-]\d{2,8}){1,5}'
  # 100-1000 is a range.
  hyphenated: '(?=(?:-?\d){8})\d{1,5}(?:-\d{1,8}){2,5}|(?!\d\d0-\d{3}0)\d{3}-\d{4}'
  announced: '(?=\d)(?<=<call>[^\d.!?]{0,12}\.?:? ?)(?:<seven_digits>|<emergency>(?![.,]\d| ?<counted>))'
  seven_digits: '(?![\d ]{1,15}000\b)(?=(?:[ -]?\d){7})\d{1,15}(?:[ -]\d{2,8}){0,4}'
  # An amount this large is written with group separators, unless it is round or isolated.
  long_code: '(?<![$€£¥₹] ?)(?!^\d++\W{0,3}$)\d{10,}+(?<!000)(?![.,]\d)'
  counted: '[%$€]'
currency_signs: {
  $: USD, US$: USD, €: EUR, £: GBP, ¥: JPY, ₹: INR, ₽: RUB, ₩: KRW, ₺: TRY, ₴: UAH, ₫: VND, ฿: THB, ₪: ILS, ₦: NGN,
  ₱: PHP, ৳: BDT, R$: BRL, A$: AUD, C$: CAD, CA$: CAD, HK$: HKD, NT$: TWD, NZ$: NZD, MX$: MXN, zł: PLN, Kč: CZK,
  USD: USD, EUR: EUR, GBP: GBP, JPY: JPY, CNY: CNY, RMB: CNY, INR: INR, RUB: RUB, KRW: KRW, VND: VND, BRL: BRL,
  CHF: CHF, CAD: CAD, AUD: AUD, MXN: MXN, PLN: PLN, SEK: SEK,
}
unit_signs: {
  '%': concentr-percent, ‰: concentr-permille, °C: temperature-celsius, ° C: temperature-celsius,
  ºC: temperature-celsius, °F: temperature-fahrenheit, ° F: temperature-fahrenheit, °: angle-degree,
  km: length-kilometer, m: length-meter, cm: length-centimeter, mm: length-millimeter, nm: length-nanometer,
  km²: area-square-kilometer, km2: area-square-kilometer, m²: area-square-meter, m2: area-square-meter,
  cm²: area-square-centimeter, m³: volume-cubic-meter, cm³: volume-cubic-centimeter,
  kg: mass-kilogram, g: mass-gram, mg: mass-milligram, µg: mass-microgram,
  l: volume-liter, L: volume-liter, ml: volume-milliliter, mL: volume-milliliter, cl: volume-centiliter,
  km/h: speed-kilometer-per-hour, m/s: speed-meter-per-second, mph: speed-mile-per-hour,
  h: duration-hour, min: duration-minute, ms: duration-millisecond,
  kB: digital-kilobyte, KB: digital-kilobyte, MB: digital-megabyte, GB: digital-gigabyte, TB: digital-terabyte,
  Hz: frequency-hertz, kHz: frequency-kilohertz, MHz: frequency-megahertz, GHz: frequency-gigahertz,
  W: power-watt, kW: power-kilowatt, MW: power-megawatt, kWh: energy-kilowatt-hour, V: electric-volt,
  kcal: energy-kilocalorie,
}
number_rules:
  '<alone>(<hour>):00<over>': '{1:value}'
  '<alone>(<hour>):(<minute>)<over>': '{1:value} {2}'
  '<alone>(<day>)\.(?= <month>)': '{1:value}'

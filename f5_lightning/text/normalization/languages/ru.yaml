patterns:
  call: '(?i:\b(?:тел|телефон\w*|звонит?е?|позвонит?е?|факс)\b)'
  emergency: '(?!)'
  genitive: '(?i:\b(?:от|до|из|без|для|около|после|более|менее|больше|меньше|свыше|порядка|течение|старше|младше|(?<!\w)с(?= \d+ (?:до|час|лет)))) '
  masculine: '(?:часа|дня|года|раза|рубля|человека|мужчина|мужчины|метра|километра|процента|доллара|миллиона|градуса|месяца)\b'
  link: '(?:на|за|из|для|до|по|или|и|а|не|мы|вы|они|она|это|была|были|было|при)\b'
  in_year: '(?i:\b(?:в|о)) '
decimals: icu
point: запятая
forms:
  - {say: cardinal-masculine-instrumental, after: ' \p{Ll}+(?:ами|ями|ьми)\b'}
  - {say: cardinal-masculine-prepositional, before: '(?i:\b(?:в|на|о|об|при)) ', after: ' \p{Ll}+[ая]х\b'}
  - {say: cardinal-masculine-dative, before: '(?i:\b(?:к|по)) ', after: ' \p{Ll}+[ая]м\b'}
  - {say: cardinal-feminine-genitive, before: <genitive>, after: ' (?!<link>)\p{Ll}+[ыи]\b'}
  - {say: cardinal-masculine-genitive, before: <genitive>}
  - {say: cardinal-feminine-accusative, number: '\d*1', after: ' \p{Ll}+[ую]\b'}
  - {say: cardinal-feminine, number: '\d*1', after: ' (?!<link>|<masculine>)(?:\p{Ll}+[ая]|ночь)\b'}
  - {say: cardinal-neuter, number: '\d*1', after: ' (?!<link>|евро)\p{Ll}+[ое]\b'}
  - {say: cardinal-feminine, number: '\d*2', after: ' (?!<link>|<masculine>)\p{Ll}+[ыи]\b'}
corrections:
  '^одна тысяча(?= \w+сот )': тысяча
  '\bдвадцать(?= \w+х\b)(?<!тысячи двадцать)': двадцати
fractions: {1/*: 'одна {2:ordinal-feminine}', '*/*': '{1:cardinal-feminine} {2:ordinal-plural-genitive}'}
mixed_fraction: '{} и {}'
scales:
  тыс.: &thousand тысяча/тысячи/тысяч
  тыс: *thousand
  млн: миллион/миллиона/миллионов
  млрд: миллиард/миллиарда/миллиардов
  трлн: триллион/триллиона/триллионов
currency_signs: {руб.: RUB, руб: RUB, р.: RUB, долл.: USD}
currencies:
  RUB: [рубль/рубля/рублей, копейка/копейки/копеек]
  USD: [доллар/доллара/долларов, цент/цента/центов]
  EUR: [евро, цент/цента/центов]
unit_signs: {
  км: length-kilometer, м: length-meter, см: length-centimeter, мм: length-millimeter, кг: mass-kilogram, г: mass-gram,
  мг: mass-milligram, т: mass-tonne, л: volume-liter, мл: volume-milliliter, км/ч: speed-kilometer-per-hour,
  м/с: speed-meter-per-second, м²: area-square-meter, кв. м: area-square-meter, ч: duration-hour,
  мин: duration-minute, сек: duration-second, ГБ: digital-gigabyte, МБ: digital-megabyte, °С: temperature-celsius,
}
genitive_after: <genitive>
word_rules:
  '(?<=<in_year>)(<roman>) (?:веке\b|в\.)': '{1:ordinal-masculine-prepositional} веке'
  '\b(<roman>) века\b': '{1:ordinal-masculine-genitive} века'
  '(?<=(?i:\b(?:глава|часть|Екатерина|Елизавета)) )(<roman>)': '{1:ordinal-feminine}'
  '(?=[IVX])(?<=\b\p{Lu}\p{Cyrillic}+[ая] )(<roman>)': '{1:ordinal-masculine-genitive}'
  '(?=[IVX])(?:(?<=\p{Cyrillic} )|(?=\w+ век))\b(<roman>)(?![ -]?\p{Latin})': '{1:ordinal-masculine}'
number_rules:
  '№ ?(?=\d)': номер
  # ICU has no ordinals for round hundreds.
  '(?<=<in_year>)1([2-9])00 году\b': 'тысяча {1:cardinal-masculine-genitive}сотом году'
  '<alone>1([2-9])00 года\b': 'тысяча {1:cardinal-masculine-genitive}сотого года'
  '(?<=(?i:\bк) )(<day>)(?= <month>)': '{1:ordinal-neuter-dative}'
  '(?<=(?i:\b(?:сегодня|завтра|на|по)) )(<day>)(?= <month>)': '{1:ordinal-neuter}'
  '<alone>(<day>)(?= <month>)': '{1:ordinal-neuter-genitive}'
  '(?<=<in_year>)(<year>)[-–—](<year>) (?:гг\.|годах)': '{1:ordinal-masculine-prepositional} — {2:ordinal-masculine-prepositional} годах'
  '(?<=<in_year>)(\d{3,4}) ?(?:г\.(?! *$)|г\b|году\b)': '{1:ordinal-masculine-prepositional} году'
  '(?<=(?i:\bк) )(\d{3,4}) ?(?:г\.(?! *$)|г\b|году\b)': '{1:ordinal-masculine-dative} году'
  '<alone>(<year>) ?(?:г\.(?! *$)|г(?=\.)|года\b)': '{1:ordinal-masculine-genitive} года'
  '<alone>(<year>)(?= год\b)': '{1:ordinal-masculine}'
  '(?<=<month> |\b[Сс] )(<year>)<over>(?! \p{Ll}+(?:ов|ей|ами)\b)': '{1:ordinal-masculine-genitive}'
  '(?<=<in_year>|\b[Нн]а )(\d\d?)(?= (?:веке|классе|этаже|месте)\b)': '{1:ordinal-masculine-prepositional}'
  '<alone>(\d{1,4})-(?:й|ой)(?= \p{Ll}+(?:[еи]|ы)\b)': '{1:ordinal-feminine-genitive}'
  '<alone>(\d{1,4})-(?:й|ый|ий|ой)\b': '{1:ordinal-masculine}'
  '<alone>(\d{1,4})-а?я\b': '{1:ordinal-feminine}'
  '<alone>(\d{1,4})-у?ю\b': '{1:ordinal-feminine-accusative}'
  '<alone>(\d{1,3}0)-ы?е(?! мест)\b': '{1:ordinal-plural}'
  '<alone>(\d{1,4})-о?е\b': '{1:ordinal-neuter}'
  '<alone>(\d{1,4})-о?го\b': '{1:ordinal-masculine-genitive}'
  '<alone>(\d{1,4})-о?му\b': '{1:ordinal-masculine-dative}'
  '<alone>(\d{1,4})-о?м\b': '{1:ordinal-masculine-prepositional}'
  '<alone>(\d{1,3}0)-ы?х\b': '{1:ordinal-plural-genitive}'
  '<alone>(\d{1,3})-(?:х|ти|ми)\b': '{1:cardinal-masculine-genitive}'
  '<alone>(<hour>):00<over>': '{1:value} ч'
  '(?<!\b\p{L}{1,2} |около )<alone>(\d{1,3})[-–](\d{1,3})<over>(?= ?[%°]| \p{Ll})': 'от {1} до {2}'
abbreviations: {
  т. е.: то есть, т. к.: так как, напр.: например, ул.: улица, проф.: профессор, стр.: страница,
  тел.: телефон,
}
final_abbreviations: {
  и т. д.: и так далее, и т. п.: и тому подобное, и др.: и другие, до н. э.: до нашей эры, н. э.: нашей эры,
}
symbols: {'&': и, +: плюс, '=': равно, ×: на}
address: {.: точка, '@': собака, /: слэш, '-': дефис, _: подчёркивание}

patterns:
  call: '(?i:\b(?:tel|telefone|lig\w+|disque|fax)\b)'
  emergency: '112|19[023]'
  million: 'lhão|lhões|lião|liões'
  link: '(?:de|da|das|a|as|na|nas|para|pela|pelas|era|contra|mas|ainda|agora|uma)\b'
  feminine: '(?!(?:dia|mapa|problema|idioma|tema|programa|sistema|planeta|grama|quilograma|miligrama)s?\b)(?:\p{Ll}+(?:as?|ção|ções|dades?|gem|gens)|vez|vezes|noites?|mulher(?:es)?|partes?|maçãs?|irmãs?)\b'
decimals: number
forms:
  - {say: cardinal-feminine, after: ' (?!<link>)<feminine>'}
corrections: {'\bum mil milhões': mil milhões}
range: '{} a {}'
fractions: {1/2: meio, 1/3: um terço, '*/3': '{1:numbering} terços', 1/*: 'um {2:ordinal-masculine}', '*/*': '{1:numbering} {2:ordinal-masculine}s'}
mixed_fraction: '{} e {}'
scales: {mil: mil, milhão: milhão, milhões: milhões, bilhão: bilhão, bilhões: bilhões, mil milhões: mil milhões}
money_scales: {mi: milhão/milhões, bi: bilhão/bilhões}
after_million: de {}
currencies:
  BRL: [real/reais, centavo/centavos]
  EUR: [euro/euros, cêntimo/cêntimos]
  USD: [dólar/dólares, centavo/centavos]
money: '{whole} e {cents}'
units: {concentr-percent: por cento}
word_rules:
  '(?<=(?i:\b(?:séculos?|capítulo|tomo|volume|parte|ato)) )(<roman>)': '{1:value}'
  '(?<=\b(?:Isabel|Maria|Elizabeth|Catarina) )(I{1,3}|IV)\b': '{1:ordinal-feminine}'
  '(?=[IVX])(?<=\b\p{Lu}\p{Ll}+ )(I{1,3}|IV|VI{0,3}|IX|X)\b(?!\. \p{Lu}|-)': '{1:ordinal-masculine}'
  '(?=[IVX])\b(<clear_roman>)': '{1:value}'
number_rules:
  '\b[Nn]\.?[º°] ?(?=\d)': número
  '<alone>(\d{1,3})(?:\.?º(?! ?C\b)|°(?= (?:andar|lugar|ano)\b))': '{1:ordinal-masculine}'
  '<alone>(\d{1,3})\.?ª': '{1:ordinal-feminine}'
  '<alone>1(?= de <month>)': primeiro
  '<alone>(0?1)[:h]00<over>': '{1:value} hora'
  '<alone>(<hour>)[:h]00<over>(?: ?h\b| horas\b)?': '{1:value} horas'
  '<alone>(<hour>)[:h](<minute>)<over>(?:h\b|min\b)?': '{1:cardinal-feminine} e {2:numbering}'
abbreviations: {
  Sr.: senhor, Sra.: senhora, Dr.: doutor, Dra.: doutora, Prof.: professor, Profa.: professora, Av.: avenida,
  pág.: página, p. ex.: por exemplo,
}
final_abbreviations: {etc.: et cetera, a. C.: antes de Cristo, d. C.: depois de Cristo}
symbols: {€: euros, $: dólares, '&': e, +: mais, '=': igual a, ×: vezes, '%': por cento}
address: {.: ponto, '@': arroba, /: barra, '-': hífen, _: sublinhado}

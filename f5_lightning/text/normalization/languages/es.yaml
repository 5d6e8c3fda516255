patterns:
  call: '(?i:\b(?:tel|teléfono|llam\w+|marc\w+|marque|fax)\b)'
  emergency: '112|911'
  million: 'llón|llones'
  link: '(?:de|del|a|al|y|o|u|e|en|con|por|para|que|es|son|era|fue|la|las|el|los|se|no|más|menos|hasta|entre|contra)\b'
  feminine: '(?!(?:día|mapa|problema|idioma|tema|programa|sistema|planeta)s?\b)(?:\p{Ll}+(?:as?|ión|iones|dad|dades)|vez|veces|noches?|mujer(?:es)?|calles?|clases?|partes?)\b'
decimals: number
forms:
  - {say: cardinal-feminine, number: '1', before: '\b[Ll]a '}
  - {say: cardinal-feminine, after: ' (?!<link>)<feminine>'}
  - {say: cardinal-masculine, after: ' (?!<link>)\p{Ll}'}
range: '{} a {}'
fractions: {1/2: medio, 1/3: un tercio, '*/3': '{1:numbering} tercios', 1/*: 'un {2:ordinal-masculine}', '*/*': '{1:numbering} {2:ordinal-masculine}s'}
mixed_fraction: '{} y {}'
scales: {mil: mil, millón: millón, millones: millones, mil millones: mil millones, billones: billones}
money_scales: {M: millón/millones}
after_million: de {}
currencies:
  EUR: [euro/euros, céntimo/céntimos]
  USD: [dólar/dólares, centavo/centavos]
  GBP: [libra/libras, penique/peniques]
  MXN: &peso [peso/pesos, centavo/centavos]
  ARS: *peso
  CLP: *peso
  COP: *peso
  UYU: *peso
money: '{whole} con {cents}'
units: {concentr-percent: por ciento}
word_rules:
  '(?<=(?i:\b(?:siglos?|capítulo|tomo|volumen|parte|acto)) )(<roman>)': '{1:value}'
  '(?<=\b(?:Isabel|Juana|Catalina|María) )(I{1,3}|IV)\b': '{1:ordinal-feminine}'
  '(?=[IVX])(?<=\b\p{Lu}\p{Ll}+ )(I{1,3}|IV|VI{0,3}|IX|X)\b(?!\. \p{Lu}|-)': '{1:ordinal-masculine}'
  '(?=[IVX])\b(<clear_roman>)': '{1:value}'
number_rules:
  '\b[Nn]\.?[º°] ?(?=\d)': número
  '<alone>(\d{1,3})\.?(?:er|ᵉʳ)\b': '{1:ordinal-masculine-adjective}'
  '<alone>([13])\.?[º°](?= (?!<link>)\p{Ll})': '{1:ordinal-masculine-adjective}'
  '<alone>(\d{1,3})(?:\.?º(?! ?C\b)|\.°|(?:ro|do|to|mo|vo|no)\b)': '{1:ordinal-masculine}'
  '<alone>(\d{1,3})(?:\.?ª|(?:ra|da|ta|ma|va|na)\b)': '{1:ordinal-feminine}'
  '<alone>(<hour>):00<over>(?: ?h\b)?': '{1:cardinal-feminine}'
  '<alone>(<hour>):(<minute>)<over>(?: ?h\b)?': '{1:cardinal-feminine} y {2:numbering}'
abbreviations: {
  Sr.: señor, Sra.: señora, Srta.: señorita, Dr.: doctor, Dra.: doctora, Prof.: profesor, Avda.: avenida, pág.: página,
  p. ej.: por ejemplo, aprox.: aproximadamente, núm.: número,
}
final_abbreviations: {
  etc.: etcétera, Ud.: usted, Uds.: ustedes, EE. UU.: Estados Unidos, a. C.: antes de Cristo, d. C.: después de Cristo,
}
symbols: {€: euros, $: dólares, '&': y, +: más, '=': igual a, ×: por, '%': por ciento}
address: {.: punto, '@': arroba, /: barra, '-': guion, _: guion bajo}

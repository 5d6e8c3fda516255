patterns:
  call: '(?i:\b(?:tel|telefono|fax)\b)'
  million: 'lion[ei]|liard[oi]'
  link: '(?:di|da|a|e|o|in|con|su|per|tra|fra|la|il|che|della|alla|era|ha|è)\b'
decimals: number
forms:
  - {say: cardinal-feminine, number: '1', after: ' (?!<link>|problema|programma)\p{Ll}+(?:a|zione|tà)\b'}
  - {say: cardinal-masculine, number: '1', after: ' (?!<link>)\p{Ll}'}
corrections: {'\buna ora\b': "un'ora", '^ventuna\b': ventuno}
range: '{} a {}'
fractions: {1/2: mezzo, 1/*: 'un {2:ordinal-masculine}', '*/*': '{1:numbering} {2:ordinal-masculine-plural}'}
mixed_fraction: '{} e {}'
scales: {milione: milione, milioni: milioni, miliardo: miliardo, miliardi: miliardi, mln: milione/milioni, mld: miliardo/miliardi}
after_million: di {}
currencies:
  EUR: [euro, centesimo/centesimi]
  USD: [dollaro/dollari, centesimo/centesimi]
  GBP: [sterlina/sterline, penny/pence]
money: '{whole} e {cents}'
units: {concentr-percent: per cento, length-kilometer: chilometro/chilometri}
word_rules:
  '(?<=(?i:\b(?:capitolo|volume|parte|atto|canto)) )(<roman>)': '{1:value}'
  '(?<=\b(?:Elisabetta|Caterina|Maria) )(I{1,3}|IV)\b': '{1:ordinal-feminine}'
  '(?=[IVX])\b(<clear_roman>|[IVX](?= secolo)|(?<=\b\p{Lu}\p{Ll}+ )[IV]\b(?!\. \p{Lu}))': '{1:ordinal-masculine}'
number_rules:
  '\b[Nn][.°] ?(?=\d)': numero
  '<alone>(\d{1,3})(?:º(?! ?C\b)|°(?= (?!<link>)\p{Ll}))': '{1:ordinal-masculine}'
  '<alone>(\d{1,3})[ªᵃ]': '{1:ordinal-feminine}'
  '<alone>1(?= <month>\b)': primo
  '(?<=(?i:\b(?:alle|dalle|ore|le)) <hour>)\.(?=<minute><over>)': ':'
  '<alone>(<hour>):00<over>': '{1:cardinal-feminine}'
  '<alone>(<hour>):(<minute>)<over>': '{1:cardinal-feminine} e {2:numbering}'
abbreviations: {
  sig.: signor, sig.ra: signora, dott.: dottor, dott.ssa: dottoressa, prof.: professor, avv.: avvocato,
  ing.: ingegner, pag.: pagina, ad es.: ad esempio,
}
final_abbreviations: {ecc.: eccetera, a. C.: avanti Cristo, d. C.: dopo Cristo}
symbols: {€: euro, $: dollari, '&': e, +: più, '=': uguale, ×: per, '%': per cento}
address: {.: punto, '@': chiocciola, /: barra, '-': trattino, _: trattino basso}

patterns:
  call: '(?i:\b(?:tél|téléphone|appel\w+|compose[rz]?|fax)\b)'
  emergency: '(?!)'
  million: 'll?i(?:on|ard)s?'
  feminine: '(?:heure|minute|seconde|semaine|année|personne|page|livre sterling|tonne|fois|nuit|femme|fille|voiture|maison|place|chambre|pomme|sœur|mère|chose|porte|ville|tasse|équipe|\p{Ll}+(?:tion|sion|té|ette|ence|ance|ure|ille))s?\b'
decimals: number
phone_in_pairs: true
forms:
  - {say: cardinal-feminine, after: ' <feminine>'}
corrections:
  '-et-': ' et '
  '\bde (?=[eé])': "d'"
range: '{} à {}'
fractions:
  1/2: un demi
  '*/3': '{1:numbering} tiers'
  1/4: un quart
  '*/4': '{1:numbering} quarts'
  1/*: 'un {2:ordinal-masculine}'
  '*/*': '{1:numbering} {2:ordinal-masculine}s'
mixed_fraction: '{} et {}'
scales: {million: million, millions: millions, milliard: milliard, milliards: milliards, Md: milliard/milliards, Mds: milliards}
money_scales: {k: mille, M: million/millions}
after_million: de {}
currencies:
  EUR: [euro/euros, centime/centimes]
  USD: [dollar/dollars, cent/cents]
  CAD: [dollar/dollars, cent/cents]
  CHF: [franc/francs, centime/centimes]
money: '{whole} {bare}'
unit_signs: {Ko: digital-kilobyte, Mo: digital-megabyte, Go: digital-gigabyte, To: digital-terabyte}
units: {concentr-percent: pour cent}
word_rules:
  '\bI(?:er|ᵉʳ)\b': premier
  '\bI(?:re|ère)\b': première
  '\b(?=[IVX])(X{0,3}(?:IX|IV|V?I{0,3}))(?:e|ème|ᵉ)\b': '{1:ordinal-masculine}'
  '(?<=(?i:\b(?:chapitre|tome|livre|acte|scène|partie|Charles|Henri|Louis)) )(?![CL]\b)(<roman>)': '{1:value}'
  '(?=[IVX])\b(<clear_roman>)': '{1:value}'
  '\bM\.(?= \p{Lu})': monsieur
number_rules:
  '\b[Nn][°º] ?(?=\d)': numéro
  '<alone>1(?:(?:er|ᵉʳ)\b|(?= <month>\b))': premier
  '<alone>1(?:re|ère|ʳᵉ)\b': première
  '<alone>2nd(e?)\b': 'second{1}'
  '<alone>(\d{1,6})(?:e|ème|è|ᵉ|ième)(s?)\b': '{1:ordinal-masculine}{2}'
  '<alone>(0?[01])(?::| ?h ?)(?:00|(<minute>))<over>': '{1:value} heure {2:value}'
  '<alone>(<hour>)(?::| ?h ?)00<over>': '{1:value} heures'
  '<alone>(<hour>)(?::| ?h ?)(<minute>)<over>': '{1:value} heures {2:value}'
abbreviations: {
  Mme: madame, Mlle: mademoiselle, MM.: messieurs, Dr: docteur, Dr.: docteur, Pr: professeur, St: saint, Ste: sainte,
  p. ex.: par exemple, c.-à-d.: "c'est-à-dire", env.: environ,
}
final_abbreviations: {etc.: et cetera, av. J.-C.: avant Jésus-Christ, apr. J.-C.: après Jésus-Christ}
symbols: {€: euros, $: dollars, '&': et, +: plus, '=': égale, ×: fois, '%': pour cent}
address: {.: point, '@': arobase, /: slash, '-': tiret, _: tiret bas}

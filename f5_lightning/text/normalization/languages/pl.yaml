decimals: number
forms:
  - {say: cardinal-feminine, number: '1', after: ' \p{Ll}{2,}a\b'}
  - {say: cardinal-feminine, number: '\d*2', after: ' (?!(?:złot|metr|kilo|procent|dolar|milion|miliard|dni|raz|litr|gram|kot|dom))\p{Ll}{2,}[yi]\b'}
scales: {tys.: tysiąc/tysiące/tysięcy, mln: milion/miliony/milionów, mld: miliard/miliardy/miliardów}
currencies: {PLN: [złoty/złote/złotych, grosz/grosze/groszy], USD: [dolar/dolary/dolarów, cent/centy/centów]}
units: {concentr-percent: procent}
number_rules:
  '<alone>(<day>)(?= <month>)': '{1:ordinal-masculine-genitive}'
  '(?<=\b[Ww] )(<year>) (?:roku\b|r\.(?! *$)|r\b)': '{1:ordinal-masculine-locative} roku'
  '<alone>(<year>) (?:roku\b|r\.(?! *$)|r\b)': '{1:ordinal-masculine-genitive} roku'
  '(?<=<month> )(<year>)<over>': '{1:ordinal-masculine-genitive}'
abbreviations: {np.: na przykład, ul.: ulica, tzn.: to znaczy}
symbols: {'&': i, +: plus}

forms:
  - {say: numbering-year, number: '1[1-9]\d\d', after: '(?! (?:kronor|personer|meter|år)\b)'}
range: '{} till {}'
currency_signs: {kr: SEK}
currencies: {SEK: [krona/kronor, öre]}
number_rules:
  '<alone>(\d{1,3}):[ae]\b': '{1:ordinal-reale}'
  '<alone>(<day>)(?= <month>)': '{1:ordinal-reale}'
symbols: {'&': och, +: plus}

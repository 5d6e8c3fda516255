decimals: number
forms:
  - {say: numbering-year, number: '1[1-9]\d\d'}
corrections:
  '\bnegentien(?=\w*(?:tig|tien|elf|twaalf)\b)(?!honderd|duizend)': negentienhonderd
range: '{} tot {}'
scales: {miljoen: miljoen, miljard: miljard, mln: miljoen}
currencies: {EUR: [euro, cent], USD: [dollar, cent]}
money: '{whole} {bare}'
number_rules:
  '<alone>(\d{1,4})(?:e|de|ste)\b': '{1:ordinal}'
  '<alone>(<hour>)(?::00|\.00(?= uur))<over>(?: uur\b)?': '{1:value} uur'
  '<alone>(<hour>)(?::|\.(?=\d\d uur))(<minute>)<over>(?: uur\b)?': '{1:value} uur {2:value}'
abbreviations: {bijv.: bijvoorbeeld, dhr.: de heer, mevr.: mevrouw, nr.: nummer}
symbols: {'&': en, +: plus}

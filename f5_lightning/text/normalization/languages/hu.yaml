decimals: number
corrections: {'kettő(?= \w)(?! egész)': két}
currency_signs: {Ft: HUF}
currencies: {HUF: [forint]}
number_rules:
  '<alone>2(?= \p{Ll})': két
  '<alone>(\d{1,3})\.(?= \p{Ll})': '{1:ordinal}'

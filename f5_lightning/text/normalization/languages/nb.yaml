currency_signs: {kr: NOK}
currencies: {NOK: [krone/kroner, øre]}
number_rules:
  '<alone>(\d{1,3})\.(?= \p{Ll})': '{1:ordinal-masculine}'

currency_signs: {kr: DKK, kr.: DKK}
currencies: {DKK: [krone/kroner, øre]}
number_rules:
  '<alone>(\d{1,3})\.(?= \p{Ll})': '{1:ordinal-common}'

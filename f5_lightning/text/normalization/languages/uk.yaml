decimals: number
forms:
  - {say: cardinal-feminine, number: '\d*1', after: ' \p{Ll}{2,}[ая]\b'}
  - {say: cardinal-feminine, number: '\d*2', after: ' (?:годин|хвилин|секунд|гривн|тисяч|книг|особ|людин)'}
currency_signs: {грн: UAH}
currencies: {UAH: [гривня/гривні/гривень]}

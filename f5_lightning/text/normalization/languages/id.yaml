range: '{} sampai {}'
currency_signs: {Rp: IDR, Rp.: IDR}
currencies: {IDR: [rupiah]}
scales: {ribu: ribu, juta: juta, miliar: miliar}
number_rules:
  '\bke-(\d{1,4})<over>': '{1:ordinal}'

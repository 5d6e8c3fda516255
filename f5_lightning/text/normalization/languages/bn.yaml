point: দশমিক
currencies: {BDT: [টাকা]}
units: {concentr-percent: শতাংশ}

patterns:
  call: '電話|番号|TEL'
  emergency: '(?!)'
gap: ''
point: 点
digits: [零, 一, 二, 三, 四, 五, 六, 七, 八, 九]
phone_digits: [ゼロ, 一, 二, 三, 四, 五, 六, 七, 八, 九]
corrections: {〇: 零}
range: '{}から{}'
fractions: {'*/*': '{2:numbering}分の{1:numbering}'}
mixed_fraction: '{}と{}'
scales: {千: 千, 万: 万, 億: 億, 兆: 兆}
currencies: {JPY: [円], USD: [ドル], EUR: [ユーロ], GBP: [ポンド]}
units: {concentr-percent: パーセント, temperature-celsius: 度}
number_rules:
  '(?<=\d:\d\d) ?[-–~〜～] ?(?=\d\d?:)|(?<=\d[時日月年])[~〜～](?=\d)': から
  '<alone>(<hour>):(<minute>):(<minute>)<over>': '{1:value}時{2:value}分{3:value}秒'
  '<alone>(<hour>):00<over>': '{1:value}時'
  '<alone>(<hour>):(<minute>)<over>': '{1:value}時{2:value}分'
  '<alone>(\d{1,3}):(\d{1,3})<over>': '{1}対{2}'
  '<alone>0(\d)(?=[月日時分])': '{1}'
symbols: {'&': アンド, +: プラス, '=': イコール, ×: かける}
address: {.: ドット, '@': アット, /: スラッシュ, '-': ハイフン, _: アンダーバー}

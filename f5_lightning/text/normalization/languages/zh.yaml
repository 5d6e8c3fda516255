patterns:
  call: '拨打|撥打|拨|致电|致電|电话|電話|手机|手機|热线|熱線|号码|號碼|报警|報警|打'
  emergency: '1[12]\d|12\d{3}|9[56]\d{3}|100\d\d'
  counted: '[%个個次人元分米]'
  measure: '[个個位只隻本条條张張件次天周岁歲种種家台辆輛名人杯瓶份双雙块塊元点點倍斤吨噸米克升遍场場部座间間套把头頭碗片颗顆百千万萬亿億]|小时|小時|分钟|分鐘|公[里斤]|美元|欧元|年(?!级|級)|秒'
gap: ''
point: 点
digits: [零, 一, 二, 三, 四, 五, 六, 七, 八, 九]
phone_digits: [零, 幺, 二, 三, 四, 五, 六, 七, 八, 九]
forms:
  - {say: digits, number: '[6-9]\d', after: '年(?:出生|的时候|生|\d+月)'}
  - {say: digits, number: '1\d{3}|2[01]\d\d', after: ' ?年(?!的?[历歷]史|前|之久|多)', before: '(?<![有了约約过過达達])'}
  - {say: cardinal-alternate2, number: '2|2\d{3,4}', before: '(?<!第 ?)', after: ' ?<measure>'}
  - {say: digits, number: '\d{3,4}', after: '号?房[间間]|室|次列[车車]'}
corrections: {〇: 零}
range: '{}到{}'
fractions: {'*/*': '{2:numbering}分之{1:numbering}'}
mixed_fraction: '{}又{}'
scales: {万: 万, 萬: 萬, 亿: 亿, 億: 億, 千: 千, 万亿: 万亿, 百万: 百万, 千万: 千万}
currency_signs: {¥: CNY}
currencies: {CNY: [元], USD: [美元], EUR: [欧元], GBP: [英镑], JPY: [日元]}
units: {concentr-percent: '百分之{}', concentr-permille: '千分之{}', mass-kilogram: 公斤, digital-gigabyte: GB, digital-megabyte: MB}
number_rules:
  '(?<=\d:\d\d) ?[-–~～] ?(?=\d\d?:)': 到
  '<alone>(<hour>):(<minute>):(<minute>)<over>': '{1:value}点{2}分{3:value}秒'
  '<alone>(<hour>):00<over>': '{1:value}点'
  '<alone>(<hour>):(<minute>)<over>(?<!比分.{0,8})分?': '{1:value}点{2}分'
  '<alone>(\d{1,3}):(\d{1,3})<over>': '{1}比{2}'
  '<alone>0(\d)(?=[月日号])': '{1}'
  '<minus>(?=[\d.]+ ?(?:度|°C|摄氏))': 零下
symbols: {'&': 和, +: 加, '=': 等于, ×: 乘, ÷: 除以}
address: {.: 点, '@': at, /: 斜杠, '-': 杠, _: 下划线}

patterns:
  call: '전화|번호|연락처'
  counted: '[%명개원]'
  native_counter: '개(?!월|국|년)|명|살|시|마리|번째|권|잔|병|장|사람|달(?!러)|가지|그릇|켤레|벌|송이|채|곳|군데|배|척|자루|판|통|줄|곡|끼|대(?=[의를가]| 있)|번(?! ?(?:버스|출구|문제|방|선수|지))'
point: 점
digits: [영, 일, 이, 삼, 사, 오, 육, 칠, 팔, 구]
phone_digits: [공, 일, 이, 삼, 사, 오, 육, 칠, 팔, 구]
forms:
  - {say: cardinal-native-attributive, number: '[1-9]', before: '(?<!제 ?)', after: ' ?대(?! ?\d)'}
  - {say: cardinal-sinokorean, number: '1[3-9]|2[0-4]', after: ' ?시(?!간)'}
  - {say: cardinal-native-attributive, number: '[1-9]\d?', before: '(?<!제 ?)', after: ' ?<native_counter>'}
corrections: {^공$: 영}
range: '{}에서 {}'
fractions: {'*/*': '{2:numbering}분의 {1:numbering}'}
scales: {천: 천, 만: 만, 억: 억}
currencies: {KRW: [원], USD: [달러], EUR: [유로], JPY: [엔]}
units: {concentr-percent: 퍼센트, temperature-celsius: 도}
number_rules:
  '<alone>(<hour>):00<over>': '{1:value}시'
  '<alone>(<hour>):(<minute>)<over>': '{1:value}시 {2:value}분'
  '<alone>(\d{1,3}):(\d{1,3})<over>': '{1} 대 {2}'
  '<alone>0?6월': 유월
  '<alone>10월': 시월
  '<alone>1 ?번째': 첫 번째
  '<alone>1(?=[만천])': ''
  '<alone>(11[29])(?=[에로]| 신고)': '{1:phone}'
  '<alone>0(\d)(?=[월일시분])': '{1}'
  '<minus>(?=[\d.]+ ?(?:도|°C))': '영하 '
symbols: {'&': 앤드, +: 플러스, ×: 곱하기}
address: {.: 점, '@': 골뱅이, /: 슬래시, '-': 하이픈, _: 밑줄}

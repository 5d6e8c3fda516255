patterns:
  call: '(?i:gọi|điện thoại|sđt)'
  emergency: '11[345]'
decimals: number
range: '{} đến {}'
fractions: {'*/4': '{1:numbering} phần tư', '*/*': '{1:numbering} phần {2:numbering}'}
scales: {nghìn: nghìn, ngàn: ngàn, triệu: triệu, tỷ: tỷ, k: nghìn, tr: triệu}
currency_signs: {đ: VND, VNĐ: VND}
currencies: {VND: [đồng], USD: [đô la], EUR: [euro]}
units: {
  concentr-percent: phần trăm, temperature-celsius: độ C, length-kilometer: ki lô mét, mass-kilogram: ki lô gam,
  length-centimeter: xen ti mét, speed-kilometer-per-hour: ki lô mét trên giờ,
}
word_rules:
  '(?<=(?i:thế kỷ|thế kỉ|chương|phần|thứ) )(<roman>)': '{1:value}'
number_rules:
  '(?<=(?i:ngày) )(<day>)[/-](0?[1-9]|1[0-2])<over>': '{1:value} tháng {2:value}'
  '(?<=(?i:tháng) \d\d?)(?:,? |/)(?=<year><over>)': ' năm '
  '(?<=(?i:tháng|thứ) )0?4<over>': tư
  '(?<=(?i:thứ) )1<over>': nhất
  '<alone>(<hour>)[:h]00<over>': '{1:value} giờ'
  '<alone>(<hour>)[:h](<minute>)<over>(?: phút)?': '{1:value} giờ {2:value} phút'
abbreviations: {TP.: thành phố, TS.: tiến sĩ, GS.: giáo sư}
final_abbreviations: {v.v.: vân vân}
symbols: {'&': và, +: cộng, '=': bằng}
address: {.: chấm, '@': a còng, /: gạch chéo, '-': gạch ngang, _: gạch dưới}

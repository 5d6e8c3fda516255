gap: ''
range: '{}ถึง{}'
currencies: {THB: [บาท, สตางค์], USD: [ดอลลาร์]}
units: {concentr-percent: เปอร์เซ็นต์}
number_rules:
  '<alone>(<hour>)(?::00|\.00(?= ?น\.))<over>(?: ?น\.)?': '{1:value}นาฬิกา'
  '<alone>(<hour>)(?::|\.(?=\d\d ?น\.))(<minute>)<over>(?: ?น\.)?': '{1:value}นาฬิกา{2:value}นาที'

decimals: number
forms:
  - {say: cardinal-feminine, after: ' (?!dia|dies|para|contra)\p{Ll}{2,}(?:a|es)\b'}
  - {say: cardinal-masculine, after: ' \p{Ll}{3,}'}

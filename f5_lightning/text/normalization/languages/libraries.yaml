# The library that verbalizes each language's integers. In any other language, digits are unchanged.
# Akan, Fula and Zulu are excluded, because every library maps two of their numbers to the same words.
icu: >
  af am ar az bg bs ca ccp chr cy da de ee en eo es et fa fi fil fo fr ga gu he hi hr ht hu hy id it ja ka kk kl km ko
  ky lb lo lrc lt lv mk ms mt my nb ne nl nn pl pt qu ru se sq su sv sw th tr uk vec vi yue zh
# ICU has no rules for these, or misspells them.
num2words: be cs el is ro sk sl sr
indic: as bn ml mr or pa ta te ur

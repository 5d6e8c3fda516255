# The paper's recipe plus CTC, the only auxiliary loss with a published result at Small's size and a gain on digits.
defaults:
  - paper
  - _self_

ctc_weight: 0.1

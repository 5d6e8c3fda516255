# @package _global_
# Distills the model in init_from into a student that needs four forward passes, with guidance built in.
defaults:
  - finetune
  - _self_

model:
  dropout: 0.0
recipe:
  distill_steps: 4
  warmup_steps: 100

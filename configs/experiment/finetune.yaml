# @package _global_
# A new voice or language for the weights in init_from.
defaults:
  - override /recipe: finetune

trainer:
  val_check_interval: 250
checkpoint:
  every_steps: 250

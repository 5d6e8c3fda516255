# @package _global_
# 585 hours of English. The batch fits an 80 GB GPU, and eight GPUs give F5's 307,200 frames per update.
defaults:
  - override /model: turbo_small

data:
  train_manifest: data/libritts/train.tsv
  valid_manifest: data/libritts/valid.tsv
  batch_frames: 38400
text:
  language: en
recipe:
  warmup_steps: 1000
trainer:
  max_steps: 100000
  val_check_interval: 2500
checkpoint:
  every_steps: 2500

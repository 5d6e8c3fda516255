# @package _global_
# The talking clock corpus of `make demo`, which generates this manifest first.
defaults:
  - digits
  - _self_

data:
  train_manifest: runs/demo/corpus/train.tsv
trainer:
  max_time: "00:00:03:00"
  val_check_interval: 500
checkpoint:
  every_steps: 500
logger:
  offline: true

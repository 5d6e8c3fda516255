# @package _global_
# Half an hour on eleven hours of read English. docs/measurements.md has the commands from download to score.
defaults:
  - override /model: turbo_tiny

data:
  train_manifest: data/librispeech/train.tsv
trainer:
  max_time: "00:00:30:00"

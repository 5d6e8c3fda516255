# @package _global_
# About 95,000 hours of English and Chinese. The mel store holds the first 500 GB (data.max_cache_gb), which is
# about 7,000 hours. The data loader's workers decode the rest on the fly.
defaults:
  - override /model: turbo_base
  - override /text: pinyin

data:
  train_manifest: data/emilia/train.tsv
  valid_manifest: data/emilia/valid.tsv
  batch_frames: 38400
  num_workers: 12
recipe:
  warmup_steps: 2000
  ema_decay: 0.9999
trainer:
  max_steps: 400000
  val_check_interval: 5000
checkpoint:
  every_steps: 2500

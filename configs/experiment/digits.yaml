# @package _global_
# Spoken digit sequences. Training takes minutes on two CPU cores.
defaults:
  - override /model: turbo_tiny

recipe:
  equalizer_db: 4
  aligner_steps: 300
data:
  batch_frames: 2400
trainer:
  max_time: "00:00:10:00"

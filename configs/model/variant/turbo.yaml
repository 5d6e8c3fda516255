# @package _global_
# docs/model.md explains each of these settings, and docs/measurements.md has their measured effects.
model:
  learnt_alignment: ctc
  normalize_mel: true
  frames_per_token: 4
  prediction: mel
  voice_summary: learnt
  pitch: true
  block_kernel_size: 5
  window_frames: 256
  envelope_discount: 0.7
  temperature: 0.5
  last_flow_time: 0.62
  residual_spread: 12
  audio_drop_probability: 0.0
  mask_fraction_range: [0.4, 1.0]
  condition_drop_probability: 0.1
sampling:
  steps: 4

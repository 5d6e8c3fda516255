# @package _global_
defaults:
  - turbo_tiny
  - _self_

model:
  hidden_size: 768
  depth: 18
  attention_heads: 12
  text_embedding_size: 512
  convolution_layers: 6
  window_frames: 768
  dropout: 0.1

# @package _global_
defaults:
  - turbo_small
  - _self_

model:
  hidden_size: 1024
  depth: 22
  attention_heads: 16
  text_embedding_size: 768
  convolution_layers: 8

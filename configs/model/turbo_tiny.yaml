# @package _global_
defaults:
  - variant/turbo
  - override /recipe: fast
  - _self_

model:
  hidden_size: 224
  depth: 4
  attention_heads: 2
  text_embedding_size: 192
  convolution_layers: 4
  dropout: 0.0

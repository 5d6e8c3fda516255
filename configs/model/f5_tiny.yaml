# @package _global_
# For tests and for two CPU cores.
model:
  hidden_size: 192
  depth: 4
  attention_heads: 3
  text_embedding_size: 96
  convolution_layers: 2

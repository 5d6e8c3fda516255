# @package _global_
# Upstream's F5TTS_v1_Base.
model:
  hidden_size: 1024
  depth: 22
  attention_heads: 16
  text_embedding_size: 512
  convolution_layers: 4

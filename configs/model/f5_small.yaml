# @package _global_
# Upstream's F5TTS_v1_Small.
defaults:
  - override /recipe: paper_ctc

model:
  hidden_size: 768
  depth: 18
  attention_heads: 12
  text_embedding_size: 512
  convolution_layers: 4

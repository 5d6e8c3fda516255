# @package _global_
# Upstream's first release. Its weights have the same shapes as v1's.
model:
  text_mask_padding: false
  rotary_attention_heads: 1

# @package _global_
defaults:
  - f5_small
  - variant/v0

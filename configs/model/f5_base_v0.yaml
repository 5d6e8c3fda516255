# @package _global_
defaults:
  - f5_base
  - variant/v0

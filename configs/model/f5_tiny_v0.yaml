# @package _global_
defaults:
  - f5_tiny
  - variant/v0

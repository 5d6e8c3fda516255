# @package _global_
# The default with init_from: every unset key is inherited from that checkpoint.
model: {}

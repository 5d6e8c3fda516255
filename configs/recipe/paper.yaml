# The optimizer and objective of the F5-TTS paper.
optimizer: adamw
learning_rate: 7.5e-5
warmup_steps: 20000
decay_start: 0.0
time_logit_mean: null # uniform flow times

optimizer: adamw
learning_rate: null # 50 / width squared, or 4.8e-5 for Base; four times that for LoRA; less for under an hour
betas: [0.9, 0.99]
warmup_steps: 1000
decay_start: 0.5
ema_decay: 0.999
ema_every: 1
ema_start: 0

optimizer: muon
learning_rate: null # 0.3 / model.hidden_size, or 0.5 / that for a turbo model
betas: [0.9, 0.99]
warmup_steps: 60
decay_start: 0.5
time_logit_mean: auto # -0.8, or -1.5 for a turbo model
equalizer_db: null # 0, or 2 for a turbo model
frequency_warp: null # 0, or 0.1 for a turbo model
ctc_weight: 0.1 # only without model.learnt_alignment
ema_decay: 0.999
ema_every: 1
ema_start: 0

# Most other arguments of Lightning's Trainer can be given too. docs/configuration.md lists the exceptions.
accelerator: auto # a CUDA GPU if there is one, else the CPU
devices: 1
num_nodes: 1
precision: auto # bf16-mixed if the hardware supports it; else 16-mixed on a GPU and 32-true on a CPU
max_steps: auto # computed from the corpus size
max_epochs: -1
max_time: null # DD:HH:MM:SS, cumulative across restarts
accumulate_grad_batches: 1
val_check_interval: 1000 # in updates
log_every_n_steps: 10
num_sanity_val_steps: 0

defaults:
  - _self_
  - audio: vocos
  - text: char
  - data: default
  - trainer: default
  - logger: wandb
  - callbacks: default
  - recipe: paper # f5_small chooses `paper_ctc`, and the turbo models `fast`
  - model: f5_small
  - finetune: full
  - experiment: null

run_dir: null # runs/<experiment or model>
seed: 0
ckpt_path: null # the newest intact checkpoint in run_dir
force_resume: false # resume the run in run_dir even if its corpus or its base model has been replaced
init_from: null # start from these weights, with their architecture, mel settings and tokenizer
compile: auto # on a CUDA GPU, if a compiled step matches an eager step

checkpoint:
  every_steps: 1000
  keep: 3

previews:
  count: 2
  vocoder: auto # Vocos, or Griffin-Lim if it cannot be fetched

sampling: {} # the checkpoint's defaults for steps, guidance, sway and speed

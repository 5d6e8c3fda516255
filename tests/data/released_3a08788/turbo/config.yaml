# The settings of this f5_lightning run at its latest start.
run_dir: turbo
seed: 0
ckpt_path: null
init_from: null
init_variant: null
init_token_list: null
finetune:
  rank: 0
  alpha: null
compile: false
model:
  hidden_size: 16
  depth: 2
  attention_heads: 1
  attention_head_size: 16
  feed_forward_multiplier: 2.0
  text_embedding_size: 8
  convolution_layers: 1
  dropout: 0.0
  query_key_normalization: null
  text_mask_padding: true
  rotary_attention_heads: null
  long_skip_connection: false
  checkpoint_activations: false
  sigma: 0.0
  audio_drop_probability: 0.0
  condition_drop_probability: 0.1
  mask_fraction_range:
  - 0.4
  - 1.0
  ode_solver_method: euler
  learnt_alignment: ctc
  normalize_mel: true
  frames_per_token: 4
  prediction: mel
  anchor_reference: false
  voice_summary: learnt
  noise_offset: 0.0
  pitch: true
  block_kernel_size: 5
  window_frames: 48
  temperature: 0.5
  last_flow_time: 0.62
  residual_spread: 12.0
  envelope_discount: 0.7
audio:
  fs: 24000
  n_fft: 1024
  hop_length: 256
  win_length: 1024
  n_mels: 100
  kind: vocos
text:
  language: null
  normalize_unicode: true
  to_replace: {}
  language_to_replace: {}
  dataset_to_replace: {}
  expand_numbers: true
  readings: null
  cleaners:
  - collapse_whitespace
  - strip_text
  language_cleaners: {}
  dataset_cleaners: {}
  token_type: char
  space_symbol: <space>
  delimiter: null
  bpemodel: null
  bpe_size: null
  g2p: null
  g2p_engines: {}
  stress: true
  lexicon_dir: null
  units: null
  symbols:
    silence:
    - <SIL>
    punctuation:
      exclamations:
      - '!'
      - ¡
      question_symbols:
      - '?'
      - ¿
      quotemarks:
      - '"'
      - ''''
      - “
      - ”
      - «
      - »
      parentheses:
      - (
      - )
      - '['
      - ']'
      - '{'
      - '}'
      periods:
      - .
      colons:
      - ':'
      semi_colons:
      - ;
      hyphens:
      - '-'
      - —
      - '*'
      commas:
      - ','
      ellipses:
      - …
  punctuation_as_classes: false
  non_linguistic_symbols: []
  remove_non_linguistic_symbols: false
  nonsplit_symbols: []
  unknown_symbols: refuse
  split_text: true
  boundaries: {}
sampling:
  steps: 4
  guidance: 2.0
  sway: -1.0
  speed: 1.0
  seed: 0
  solver: null
  grid: pruned
  guide_prompt: true
data:
  train_manifest: prepared/train.tsv
  valid_manifest: prepared/valid.tsv
  token_list: null
  batch_frames: 200
  few_shapes: false
  num_workers: 0
  min_seconds: 0.1
  max_seconds: 30.0
  weights: {}
  cache_dir: prepared/features
  max_cache_gb: 500.0
  teacher_manifest: null
  teacher_units: null
recipe:
  optimizer: adamw
  learning_rate: 0.02
  betas:
  - 0.9
  - 0.99
  weight_decay: 0.01
  max_gradient_norm: 1.0
  warmup_steps: 60
  decay_start: 0.5
  time_logit_mean: -1.5
  aligner_steps: 20
  equalizer_db: 2.0
  frequency_warp: 0.1
  ctc_weight: 0.1
  teacher_weight: 1.0
  distill_steps: 0
  distill_guidance: 2.0
  distill_substeps: 3
  ema_decay: 0.999
  ema_every: 1
  ema_start: 0
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  strategy: auto
  precision: 32-true
  max_steps: 4
  max_epochs: -1
  max_time: null
  accumulate_grad_batches: 1
  val_check_interval: 1000
  log_every_n_steps: 1
  fast_dev_run: false
  overfit_batches: 0
  enable_progress_bar: null
  num_sanity_val_steps: 0
callbacks: {}
checkpoint:
  every_steps: 2
  keep: 3
  best_by: loss
previews:
  count: 0
  vocoder: auto
scoring:
  asr_model: openai/whisper-large-v3
  speaker_model: microsoft/wavlm-base-plus-sv
  mos_model: none
  count: 0
logger:
  kind: csv
  project: null
  entity: null
  name: null
  group: null
  tags: []
  notes: null
  offline: false

# The settings of this f5_lightning run at its latest start.
run_dir: f5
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
  dropout: 0.1
  query_key_normalization: null
  text_mask_padding: true
  rotary_attention_heads: null
  long_skip_connection: false
  checkpoint_activations: false
  sigma: 0.0
  audio_drop_probability: 0.3
  condition_drop_probability: 0.2
  mask_fraction_range:
  - 0.7
  - 1.0
  ode_solver_method: euler
  learnt_alignment: false
  normalize_mel: false
  frames_per_token: 1
  prediction: velocity
  anchor_reference: false
  voice_summary: false
  noise_offset: 0.0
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
  steps: 32
  guidance: 2.0
  sway: -1.0
  speed: 1.0
  seed: 0
  solver: null
  grid: pruned
  guide_prompt: true
data:
  train_manifest: prepared/train.tsv
  valid_manifest: null
  token_list: null
  batch_frames: 200
  num_workers: null
  min_seconds: 0.1
  max_seconds: 30.0
  weights: {}
  cache_dir: null
  max_cache_gb: 500.0
  teacher_manifest: null
  teacher_units: null
recipe:
  optimizer: muon
  learning_rate: null
  betas:
  - 0.9
  - 0.99
  weight_decay: 0.01
  max_gradient_norm: 1.0
  warmup_steps: 60
  decay_start: 0.5
  time_logit_mean: -0.8
  equalizer_db: 0.0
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
  precision: 32-true
  max_steps: 4
  max_epochs: -1
  max_time: null
  accumulate_grad_batches: 1
  val_check_interval: 1000
  log_every_n_steps: 1
  num_sanity_val_steps: 0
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
  offline: false

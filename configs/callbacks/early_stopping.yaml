early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: valid/loss
  patience: 5 # validations
  verbose: true

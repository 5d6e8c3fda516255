kind: wandb
project: null # $WANDB_PROJECT, or f5_lightning
entity: null
name: null # $WANDB_NAME, or the run directory's name
group: null # in a sweep, the name of its directory
tags: []
notes: null
offline: false # offline regardless if there is no API key

# The root config. Defaults live in dataclasses: `plait train --cfg job` prints them all.
defaults:
  - defaults
  - encoder: bert
  - task: mlm
  - adapter: none
  - tokenizer: auto
  - optim: adamw
  - sweep: grid
  - _self_
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

loggers:
  tensorboard:
    _target_: pytorch_lightning.loggers.TensorBoardLogger
    name: tensorboard
    version: ""
    default_hp_metric: false
  csv:
    _target_: pytorch_lightning.loggers.CSVLogger
    name: csv

# @package _global_
defaults:
  - override /encoder: text_cnn
  - override /task: contrastive

batch_size: 64

# @package _global_
# The second half: a classifier that starts from what experiment=pretrain left.
defaults:
  - override /encoder: pretrained
  - override /task: classification

encoder: {path: runs/pretrained}

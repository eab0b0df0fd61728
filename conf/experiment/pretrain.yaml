# @package _global_
# The first half of pretrain-then-fine-tune. Add data.train=FILE, or use the embedded sample.
defaults:
  - override /encoder: modernbert
  - override /task: mlm
  - override /optim: muon

task: {mask_probability: 0.3}
run_dir: runs/pretrained

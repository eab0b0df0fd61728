# @package _global_
# The quickest way that we know to a good small masked language model.
defaults:
  - override /encoder: bert
  - override /task: mlm
  - override /optim: muon

encoder: {dropout: 0}  # a short run does not see its text often enough to overfit
task: {mask_probability: 0.3}
optim: {lr: 8e-3, betas: [0.9, 0.98]}

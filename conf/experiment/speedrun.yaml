# @package _global_
# The best encoder that we know how to pretrain in about 20 minutes on two CPU cores.
# Add data.train=FILES: some ten million words suit it.
defaults:
  - override /encoder: bert
  - override /task: mlm
  - override /optim: muon

# Twice BERT-Tiny's layers, at its width.
encoder: {hidden_size: 128, num_layers: 4, num_heads: 4, dropout: 0}
tokenizer: {vocab_size: 8192}
task:
  pack: true
  sentences: true
  mask_probability: 0.4
  final_mask_probability: 0.15
  mask_share: 0.9
data: {max_length: 64}
batch_tokens: 8192
optim:
  lr: 3.5e-3
  betas: [0.9, 0.98]
  momentum: 0.95
  weight_decay: 0.1
  warmup: 0.02
  schedule: wsd
  decay: 0.7
trainer: {max_tokens: 42000000, precision: auto}

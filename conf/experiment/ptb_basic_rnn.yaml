# @package _global_
# Penn Treebank under the standard protocol. Name Mikolov's files with data.train and the rest.
defaults:
  - override /encoder: basic_rnn
  - override /task: lm
  - override /tokenizer: word

encoder: {hidden_size: 256, dropout: 0.2}
data: {max_length: 20}
optim: {lr: 3e-3, weight_decay: 0.1, warmup: 0.01}
trainer: {max_epochs: 8}

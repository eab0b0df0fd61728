# @package _global_
# BERT-base on English Wikipedia, on every GPU of the machine.
defaults:
  - override /encoder: bert_base
  - override /task: mlm

task: {pack: true}
data: {hub: wikimedia/wikipedia, subset: 20231101.en, max_length: 512}
tokenizer: {vocab_size: 30522}
batch_size: 256
micro_batch_size: 32
optim: {lr: 1e-4, warmup: 0.01, eps: 1e-6}
trainer: {max_steps: 1000000, devices: auto}

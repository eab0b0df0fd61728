# @package _global_
defaults:
  - override /encoder: pretrained
  - override /task: classification

encoder: {path: google-bert/bert-base-uncased}
data: {hub: nyu-mll/glue, subset: cola}
task: {positive_label: acceptable}
monitor: mcc

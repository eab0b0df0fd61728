# @package _global_
# The first half of pretrain-then-fine-tune. Add data.train=FILE, or use the embedded sample.
defaults: [fast_pretrain, _self_]

run_dir: runs/pretrained

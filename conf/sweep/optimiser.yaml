# A search over the optimiser's settings: python train.py -m sweep=optimiser
name: tpe
space:
  optim.lr: tag(log,interval(1e-5,1e-2))
  optim.warmup: interval(0.02,0.3)
  optim.weight_decay: choice(0,0.01,0.1)

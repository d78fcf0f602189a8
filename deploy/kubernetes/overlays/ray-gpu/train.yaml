device: cuda
workers: 2
trainer_resource: trainer
selection:
  scorers: 2
  gpus: 1
  resource: scorer

device: xla
workers: 1
trainer_resource: trainer
selection:
  scorers: 4
  resource: scorer

device: xla
workers: 4
trainer_resource: trainer
selection:
  scorers: 16
  resource: scorer

device: cpu
workers: 2
trainer_resource: trainer
selection:
  scorers: 2
  resource: scorer

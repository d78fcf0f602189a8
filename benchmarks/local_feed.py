from pairloom.trainer.local import train_locally  # noqa: F401

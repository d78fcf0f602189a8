"""Settings for runs that take a moment."""

from pairloom.curation.config import resolve
from pairloom.trainer.settings import TrainSettings

SMALL = {
    "steps": 20,
    "batch_size": 16,
    "checkpoint_every": 7,
    "device": "cpu",
    "precision": "float32",
    "augment": {"crop": 0.6, "flip": True, "tone": 0.3, "drop_patches": 0.6, "drop_tokens": 0.2},
    "model": {"width": 32, "heads": 2, "image_size": 32, "vision_depth": 1, "vocabulary": 300, "context_length": 12},
    "selection": {"refresh_every": 3, "ahead": 2, "chunks": 4, "gain": 1},
}


def small(**changes):
    return resolve(TrainSettings, SMALL, changes)

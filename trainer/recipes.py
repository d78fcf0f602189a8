"""Named starting points for the settings."""

from typing import Any

from pairloom.curation.errors import UsageError
from pairloom.curation.models.locating import DEFAULT_REFERENCE

DEFAULT_RECIPE = "tiny"
RECIPES: dict[str, dict[str, Any]] = {
    "tiny": {
        "steps": 4000,
        "augment.crop": 0.6,
        "augment.flip": True,
        "augment.tone": 0.3,
        "augment.drop_patches": 0.6,
        "augment.drop_tokens": 0.2,
        # A small dataset repeats many times, and a sharp selection would only make it smaller.
        "selection.gain": 0.2,
        "selection.chunks": 4,
        "selection.refresh_every": 16,
    },
    # SigLIP 2's last stage for its small models, at a batch size that one machine can take.
    "acid-finetune": {
        "model.start_from": DEFAULT_REFERENCE,
        "batch_size": 1024,
        "micro_batch": 64,
        "optimizer.learning_rate": 1e-5,
        "optimizer.weight_decay": 0.0,
        "selection.refresh_every": 25,
        "selection.ahead": 2,
    },
}


def recipe_settings(name: str) -> dict[str, Any]:
    if name not in RECIPES:
        raise UsageError(f"there is no recipe {name!r}; choose from {', '.join(RECIPES)}")
    return RECIPES[name]

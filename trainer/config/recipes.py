"""Named starting points for the settings."""

from typing import Any

from pairloom.curation.core.errors import UsageError
from pairloom.curation.models.locating import DEFAULT_REFERENCE
from pairloom.curation.models.sizes import NAFLEX_LENGTHS

DEFAULT_RECIPE = "tiny"
_PAPER_ACID = {
    "selection.policy": "learnability",
    "selection.screen": False,
    "selection.hold_languages": False,
    "selection.filter_ratio": 0.5,
    "selection.gain": 10,
    "selection.refresh_every": 25,
    "selection.ahead": 2,
}
_PAPER_BATCH = 32_768
_PAPER_STEPS = 40_000_000_000 // _PAPER_BATCH
_ACID_STEPS = 4_000_000_000 // _PAPER_BATCH
_WITH_ACID = _PAPER_ACID | {"steps": _PAPER_STEPS + _ACID_STEPS, "finetune.share": 1 / 11}
_NAFLEX = {
    "steps": round(_PAPER_STEPS * (0.9 + 0.1 * 3.75)),
    "resolution.naflex_lengths": NAFLEX_LENGTHS,
    "resolution.start": 0.9,
    "resolution.stretch": 3.75,
}
_RELEASED = {"model.start_from": DEFAULT_REFERENCE, "optimizer.learning_rate": 1e-5, "optimizer.weight_decay": 0.0}


def _paper(size: str, dense_weight: float) -> dict[str, Any]:
    return {
        "model.size": size,
        "steps": _PAPER_STEPS,
        "batch_size": _PAPER_BATCH,
        "checkpoint_every": 1000,
        "optimizer.warmup": round(20_000 / _PAPER_STEPS, 5),
        "decoder.weight": 1.0,
        "self_distillation.weight": dense_weight,
        "selection.policy": "uniform",
        "selection.languages": ("en=0.9",),
    }


RECIPES: dict[str, dict[str, Any]] = {
    "tiny": {
        "steps": 4000,
        "augment.crop": 0.6,
        "augment.flip": True,
        "augment.tone": 0.3,
        "augment.drop_patches": 0.6,
        "augment.drop_tokens": 0.2,
        "selection.gain": 2.0,
        "selection.chunks": 8,
        "selection.refresh_every": 16,
    },
    # SigLIP 2's last stage for its small models, at a batch size that one machine can take.
    "acid-finetune": _RELEASED | _PAPER_ACID | {"batch_size": 1024},
    "finetune": _RELEASED | {"batch_size": 256, "selection.policy": "uniform"},
    "siglip2-b32": _paper("B/32", 0.25) | _WITH_ACID | {"selection.filter_ratio": 0.75},
    "siglip2-b16": _paper("B/16", 0.25) | _WITH_ACID | {"resolution.image_size": 224},
    "siglip2-b16-naflex": _paper("B/16", 0.25) | _NAFLEX,
    "siglip2-l16": _paper("L/16", 0.5) | {"resolution.image_size": 384},
    "siglip2-so400m": _paper("So400m/16", 1.0) | {"resolution.image_size": 224, "resolution.patch_size": 14},
    "siglip2-so400m-naflex": _paper("So400m/16", 1.0) | _NAFLEX,
    "siglip2-g16": _paper("g/16", 0.5) | {"resolution.image_size": 384},
    # Function matching: the teacher is the only signal.
    "distill": {
        "distill.teacher": DEFAULT_REFERENCE,
        "contrastive.weight": 0,
        "augment.flip": True,
        "selection.policy": "uniform",
    },
    # ACED: selected batches, the sigmoid loss and the teacher's similarities. A pair's text must still fit its crop.
    "aced": {
        "distill.teacher": DEFAULT_REFERENCE,
        "distill.weight": 2.0,
        "distill.regime": "consistent",
        "distill.least_area": 0.4,
    },
}
RECIPES["siglip2-tiny"] = RECIPES["tiny"] | {
    "steps": 3000,
    "batch_size": 64,
    "model.heads": 4,
    "model.positions": "waves",
    # The edges of a box must be among the patches that are seen.
    "augment.drop_patches": 0.25,
    "optimizer.learning_rate": 3e-3,
    "decoder.weight": 1.0,
    "decoder.box_bins": 32,
    "decoder.phrase_length": 6,
    "self_distillation.weight": 0.25,
    "self_distillation.local_views": 4,
    "self_distillation.local_side": 0.5,
    "self_distillation.prototypes": 256,
    "self_distillation.head_width": 128,
    "resolution.image_size": 64,
    "finetune.share": 0.1,
    "finetune.learning_rate": 1e-4,
}


def recipe_settings(name: str) -> dict[str, Any]:
    if name not in RECIPES:
        raise UsageError(f"there is no recipe {name!r}; choose from {', '.join(RECIPES)}")
    return RECIPES[name]

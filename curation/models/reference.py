"""Pins the reference model for a dataset version, without loading it."""

import math

import safetensors

from pairloom.curation.dataset.manifest import Reference
from pairloom.curation.models.configs import described
from pairloom.curation.models.locating import model_folder, revision_of, weight_files

_TEXTS = "text in lower case, padded to the trained length"


def pin_reference(name: str, precision: str, earlier: Reference | None) -> Reference:
    """A dataset stays on the revision that it was first embedded with, whatever the hub holds by now."""
    folder = model_folder(name, earlier.revision if earlier and earlier.model == name else None)
    _, preprocessor = described(folder)
    scalars: dict[str, float] = {}
    for path in weight_files(folder):
        with safetensors.safe_open(path, "numpy") as weights:
            scalars |= {
                key: weights.get_tensor(key).item() for key in {"logit_scale", "logit_bias"} & {*weights.keys()}
            }
    return Reference(
        model=name,
        revision=revision_of(folder),
        preprocessing=f"stored JPEG decoded at full size, {preprocessor.resizing}; {_TEXTS}",
        precision=precision,
        scale=math.exp(scalars["logit_scale"]),
        bias=scalars["logit_bias"],
    )

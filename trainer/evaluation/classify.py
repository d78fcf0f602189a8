"""Ranks labels for one image."""

from collections.abc import Sequence

import fsspec
import numpy as np

from pairloom.curation.core.errors import PairloomError, RowFailure, UsageError
from pairloom.curation.core.locations import Location
from pairloom.curation.images.decode import decode
from pairloom.trainer.evaluation.features import load_encoder
from pairloom.trainer.evaluation.prompts import chosen_templates, embed_labels


def classify(
    model: Location,
    image: Location,
    labels: Sequence[str],
    *,
    templates: Sequence[str] | None = None,
    language: str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> dict[str, float]:
    """The likeliest label first. Each probability stands alone, so they need not add up to 1."""
    templates = chosen_templates(templates, language)
    if isinstance(labels, str) or not labels:
        raise UsageError("give the labels as a list with at least one")
    try:
        with fsspec.open(image, expand=False) as file:
            rgb = decode(file.read())
    except (FileNotFoundError, IsADirectoryError):
        raise PairloomError(f"there is no image file at {image}") from None
    except RowFailure as failure:
        raise PairloomError(f"{image} cannot be read as an image: {failure.detail or failure.reason}") from None
    encoder = load_encoder(model, device, precision)
    (embedding,) = encoder.images(np.stack([encoder.preprocessor.prepared(rgb)]))
    logits = encoder.scale * (embed_labels(encoder, labels, templates) @ embedding).astype(float) + encoder.bias
    return {labels[row]: float(np.exp(-np.logaddexp(0, -logits[row]))) for row in np.argsort(-logits, kind="stable")}

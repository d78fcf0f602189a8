"""Zero-shot classification of a folder with one sub-folder for each class."""

import posixpath
from collections.abc import Sequence

import numpy as np
from PIL import Image

from pairloom.curation.errors import PairloomError
from pairloom.curation.storage import Store
from pairloom.trainer.evaluation.features import Location, checked_templates, embed_images, embed_labels, load_encoder
from pairloom.trainer.evaluation.recall import recall


def evaluate_zeroshot(
    model: Location,
    folder: Location,
    *,
    templates: Sequence[str] | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> dict[str, float]:
    """Underscores in the sub-folders' names read as spaces."""
    templates, store = checked_templates(templates), Store(folder)
    files = _image_files(store)
    classes, truth = np.unique([name.partition("/")[0] for name in files], return_inverse=True)
    if len(classes) < 2:
        raise PairloomError(f"{store.url()} needs two or more sub-folders with images, one for each class")
    encoder = load_encoder(model, device, precision)
    images, readable = embed_images(encoder, map(store.read, files), len(files))
    labels = embed_labels(encoder, [name.replace("_", " ") for name in classes.tolist()], templates)
    top1, top5 = recall(images, truth[readable], labels, np.arange(len(classes)), (1, 5))
    return {"top1": top1, "top5": top5, "images": len(images), "classes": len(classes)}


def _image_files(store: Store) -> list[str]:
    suffixes = Image.registered_extensions()
    return [
        name
        for folder in store.names()
        # The slash follows a class folder that is a link.
        for name in (posixpath.relpath(path, store.root) for path in sorted(store.fs.find(store.path(folder) + "/")))
        if "/" in name
        and posixpath.splitext(name)[1].lower() in suffixes
        and not any(part.startswith((".", "__MACOSX")) for part in name.split("/"))
    ]

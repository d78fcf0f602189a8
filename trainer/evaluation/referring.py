"""Referring expressions: how often the decoder's box for a phrase overlaps the true one."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import AliasChoices, BaseModel, Field, model_validator

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.locations import Location
from pairloom.curation.core.tables import look_up
from pairloom.curation.dataset.reader import Dataset, open_dataset
from pairloom.curation.images.decode import decode
from pairloom.curation.regions.boxes import iou
from pairloom.trainer.evaluation.features import File, readable_batches
from pairloom.trainer.evaluation.files import listed_images, read_files, read_json_lines, volume_at
from pairloom.trainer.evaluation.identity import checksums
from pairloom.trainer.model.locator import Locator

LEAST_IOU = 0.5
_READ_AT_ONCE = 64
_WHOLE_IMAGE = np.array([0.0, 0.0, 1.0, 1.0])


def evaluate_referring(
    run: Location, source: Location, *, images: Location | None = None, device: str = "auto"
) -> dict[str, float]:
    """`source` is a dataset with regions, or JSON Lines with an `image`, a `phrase` and a `box` on each line."""
    return Referring(source, images).scores(Locator.of_run(run, device))


class _Expression(BaseModel, allow_inf_nan=False):
    image: str = Field(validation_alias=AliasChoices("image", "sample"))
    phrase: str = Field(min_length=1)
    box: tuple[float, float, float, float]

    @model_validator(mode="after")
    def _has_area(self) -> Self:
        if self.box[2] <= self.box[0] or self.box[3] <= self.box[1]:
            raise ValueError("a box is [x0, y0, x1, y1], and not [x, y, width, height]")
        return self


class Referring:
    def __init__(self, source: Location, images: Location | None = None) -> None:
        volume = volume_at(source)
        dataset = open_dataset(source) if volume.fs.isdir(volume.path) else None
        rows = (
            map(_Expression.model_validate, dataset.regions().to_pylist())
            if dataset
            else read_json_lines(volume, _Expression)
        )
        by_image: dict[str, dict[str, list[tuple[float, ...]]]] = defaultdict(lambda: defaultdict(list))
        for row in rows:
            by_image[row.image][row.phrase].append(row.box)
        if not by_image:
            raise PairloomError(f"{source} has no phrase with a box{'; curate it with --regions' if dataset else ''}")
        self._asked = list(by_image.values())
        # For the whole file, since one box in a corner could be read either way.
        self._in_pixels = max(max(box) for asked in self._asked for boxes in asked.values() for box in boxes) > 2
        names = list(by_image)
        self._files = (
            partial(_jpegs, dataset, names) if dataset else partial(read_files, *listed_images(volume, names, images))
        )

    def identity(self) -> str:
        images = zip(checksums(self._files()), self._asked, strict=True)
        return digest(
            sorted((image, phrase, sorted(asked[phrase])) for image, asked in images if image for phrase in asked)
        )

    def scores(self, locator: Locator) -> dict[str, float]:
        """A phrase with several true boxes in one image is asked once, and may match any of them.

        The chance level is the score of always answering with the whole image.
        """
        overlaps, by_chance = [], []
        for images in readable_batches(partial(_prepared, locator), self._files(), len(self._asked)):
            asked = [(image, *each) for number, image in images.items() for each in self._asked[number].items()]
            found = locator.locate_prepared([pixels for (pixels, _), _, _ in asked], [phrase for _, phrase, _ in asked])
            for box, ((_, size), _, true) in zip(found, asked, strict=True):
                scale = np.tile(size, 2) if self._in_pixels else 1
                overlaps.append(iou(box, np.array(true) / scale).max())
                by_chance.append(iou(_WHOLE_IMAGE, np.array(true) / scale).max())
        chance = {f"chance_{name}": value for name, value in _scores(by_chance).items()}
        return _scores(overlaps) | {"phrases": len(overlaps)} | chance


def _prepared(locator: Locator, file: bytes) -> tuple[np.ndarray, tuple[int, int]]:
    """With the original's width and height. Shrunk at once, since a batch of camera photos takes gigabytes."""
    rgb = decode(file)
    return locator.prepared(rgb), (rgb.shape[1], rgb.shape[0])


def _scores(overlaps: list[float]) -> dict[str, float]:
    return {"accuracy": float(np.mean(np.array(overlaps) >= LEAST_IOU)), "mean_iou": float(np.mean(overlaps))}


def _jpegs(dataset: Dataset, keys: list[str]) -> Iterator[File]:
    samples = look_up(pa.chunked_array([keys]), dataset.samples(), "sample")
    for start in range(0, len(samples), _READ_AT_ONCE):
        yield from dataset.jpegs(samples.slice(start, _READ_AT_ONCE))

"""Images with a target for each pixel: COCO's instance masks, or a folder of maps beside a folder of images."""

import io
import posixpath
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask
from pydantic import BaseModel, Field, NonNegativeInt

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.errors import PairloomError, RowFailure
from pairloom.curation.core.locations import Location
from pairloom.curation.core.progress import say
from pairloom.curation.images.decode import FORMATS
from pairloom.curation.sources.files import IMAGE_SUFFIXES, Volume, suffix_of
from pairloom.trainer.evaluation.files import image_names, listed_images, read_files, read_json, volume_at
from pairloom.trainer.evaluation.identity import checksums

UNLABELLED = -1
_MAP_FOLDERS = {"segmentation": ("labels", "masks", "annotations"), "depth": ("depth",), "normals": ("normals",)}
_MAX_COCO_SIDE = 8192


class Example(NamedTuple):
    volume: Volume
    image: str
    target: Callable[[], np.ndarray]
    target_name: str
    target_content: Callable[[], str]
    """A digest of what the target is made from."""


def dense_examples(kind: str, location: Location, images: Location | None) -> list[Example]:
    volume = volume_at(location)
    if kind == "segmentation" and volume.fs.isfile(instances := posixpath.join(volume.path, "instances.json")):
        volume.path = instances
    if kind == "segmentation" and volume.fs.isfile(volume.path):
        return _coco_examples(volume, images)
    folders = [posixpath.join(volume.path, name) for name in _MAP_FOLDERS[kind]]
    if folder := next(filter(volume.fs.isdir, folders), None):
        return _paired_examples(volume, folder, images)
    raise PairloomError(
        f"{location} needs the folders images/ and {_MAP_FOLDERS[kind][0]}/, with files of the same names"
    )


def dense_identity(examples: Sequence[Example]) -> str:
    """Their order counts, since it decides which are held out."""
    images = checksums(read_files(examples[0].volume, (example.image for example in examples)))
    return digest(images, [example.target_content() for example in examples])


def _paired_examples(volume: Volume, folder: str, images: Location | None) -> list[Example]:
    names = (name for name in volume.files_under(folder) if suffix_of(name) in IMAGE_SUFFIXES | {".npy"})
    maps = {posixpath.splitext(name)[0]: posixpath.join(folder, name) for name in names}
    pictures = volume_at(images) if images else volume
    base = pictures.path if images else posixpath.join(volume.path, "images")
    found = image_names(pictures, base)
    examples = [
        Example(
            pictures,
            posixpath.join(base, name),
            partial(_read_map, volume, path),
            volume.url(path),
            partial(_checksum, volume, path),
        )
        for name in found
        if (path := maps.get(posixpath.splitext(name)[0]))
    ]
    if not examples:
        raise PairloomError(f"no image in {pictures.url(base)} has a file of the same name in {volume.url(folder)}")
    if len(examples) < len(found):
        say(f"Left out, because {volume.url(folder)} has no file of their name: {len(found) - len(examples):,} images.")
    return examples


def _checksum(volume: Volume, path: str) -> str:
    return checksums(read_files(volume, [path]))[0]


def _read_map(volume: Volume, path: str) -> np.ndarray:
    """The stored numbers: a palette image gives its indices, and a 16-bit one all of its bits."""
    (content,) = read_files(volume, [path])
    if isinstance(content, RowFailure):
        raise ValueError(content.detail)
    if suffix_of(path) == ".npy":
        return np.load(io.BytesIO(content), allow_pickle=False)
    return np.asarray(Image.open(io.BytesIO(content), formats=FORMATS))


class _CocoImage(BaseModel):
    id: int | str
    file_name: str
    height: int = Field(gt=0, le=_MAX_COCO_SIDE)
    width: int = Field(gt=0, le=_MAX_COCO_SIDE)


class _RunLengths(BaseModel):
    counts: str | list[NonNegativeInt]


class _Instance(BaseModel, allow_inf_nan=False):
    image_id: int | str
    category_id: int = Field(ge=0, lt=65_535)
    segmentation: list[list[float]] | _RunLengths
    iscrowd: bool = False


class _Instances(BaseModel):
    images: list[_CocoImage]
    annotations: list[_Instance]


def _coco_examples(listing: Volume, folder: Location | None) -> list[Example]:
    content, by_image = read_json(listing, _Instances), defaultdict(list)
    for instance in content.annotations:
        by_image[instance.image_id].append(instance)
    volume, paths = listed_images(listing, [image.file_name for image in content.images], folder)
    return [
        Example(
            volume,
            path,
            partial(_painted, image, by_image[image.id]),
            f"the masks of {image.file_name}",
            partial(_masks_digest, image, by_image[image.id]),
        )
        for image, path in zip(content.images, paths, strict=True)
    ]


def _masks_digest(image: _CocoImage, instances: list[_Instance]) -> str:
    return digest(image.height, image.width, [instance.model_dump(exclude={"image_id"}) for instance in instances])


def _painted(image: _CocoImage, instances: list[_Instance]) -> np.ndarray:
    """The background is 0, and a category is its id plus 1. Crowds have no label, and small things lie on top."""
    labels = np.zeros((image.height, image.width), np.int32)
    masks = [(_mask(instance.segmentation, image.height, image.width), instance) for instance in instances]
    for mask, instance in sorted(masks, key=lambda pair: -pair[0].sum()):
        labels[mask] = UNLABELLED if instance.iscrowd else instance.category_id + 1
    return labels


def _mask(shape: list[list[float]] | _RunLengths, height: int, width: int) -> np.ndarray:
    if isinstance(shape, _RunLengths):
        runs = {"counts": shape.counts, "size": [height, width]}
        encoded = runs if isinstance(shape.counts, str) else coco_mask.frPyObjects(runs, height, width)
    # pycocotools takes four numbers for a box, and needs memory in proportion to a polygon's outline.
    elif polygons := [np.clip(each, -_MAX_COCO_SIDE, _MAX_COCO_SIDE).tolist() for each in shape if len(each) >= 6]:
        encoded = coco_mask.merge(coco_mask.frPyObjects(polygons, height, width))
    else:
        return np.zeros((height, width), bool)
    return coco_mask.decode(encoded).astype(bool)

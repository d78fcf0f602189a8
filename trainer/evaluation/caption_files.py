"""The caption files of XM3600 and of the Karpathy splits, as they are distributed."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from pairloom.curation.core.errors import PairloomError, RowFailure
from pairloom.curation.core.locations import Location
from pairloom.curation.sources.files import Volume
from pairloom.curation.sources.records import Record
from pairloom.curation.text.captions import Caption
from pairloom.trainer.evaluation.files import listed_images, read_files, read_json, read_json_lines

_HEAD_BYTES = 1 << 18


class CaptionFile(NamedTuple):
    volume: Volume
    paths: list[str]
    captions: list[list[Caption]]

    def records(self) -> Iterator[Record]:
        for path, file, captions in zip(self.paths, read_files(self.volume, self.paths), self.captions, strict=True):
            record = Record(source=path, origin=path, captions=captions)
            record.failure, record.image = (file, None) if isinstance(file, RowFailure) else (None, file)
            yield record


def caption_file(location: str, split: str, images: Location | None) -> CaptionFile | None:
    """None for any other source."""
    volume = Volume(location)
    if volume.fs.isdir(volume.path):
        volume.path = posixpath.join(volume.path, "captions.jsonl")
    if not volume.fs.isfile(volume.path):
        return None
    with volume.open(volume.path) as stream:
        head = stream.read(_HEAD_BYTES)
    if b'"image/key"' in head:
        listed = _xm3600(volume)
    elif all(key in head for key in (b'"images"', b'"sentences"', b'"split"', b'"raw"')):
        listed = _karpathy(volume, split)
    else:
        return None
    names, captions = zip(*listed, strict=True)
    return CaptionFile(*listed_images(volume, names, images), list(captions))


class _InLanguage(BaseModel):
    caption: list[str]


class _Xm3600Image(BaseModel):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, _InLanguage | str] = Field(init=False)

    key: str = Field(alias="image/key")

    def captions(self) -> list[Caption]:
        languages = ((lang, entry) for lang, entry in self.__pydantic_extra__.items() if isinstance(entry, _InLanguage))
        return [Caption(text, lang) for lang, entry in languages for text in entry.caption]


def _xm3600(volume: Volume) -> list[tuple[str, list[Caption]]]:
    return [(f"{image.key}.jpg", image.captions()) for image in read_json_lines(volume, _Xm3600Image)]


class _Sentence(BaseModel):
    raw: str


class _KarpathyImage(BaseModel):
    filepath: str = ""
    filename: str
    split: str
    sentences: list[_Sentence]


class _Karpathy(BaseModel):
    images: list[_KarpathyImage]


def _karpathy(volume: Volume, split: str) -> list[tuple[str, list[Caption]]]:
    images = read_json(volume, _Karpathy).images
    if split not in (splits := {image.split for image in images}):
        raise PairloomError(f"{volume.url(volume.path)} has no split {split!r}, only {', '.join(sorted(splits))}")
    return [
        (posixpath.join(image.filepath, image.filename), [Caption(sentence.raw, "en") for sentence in image.sentences])
        for image in images
        if image.split == split
    ]

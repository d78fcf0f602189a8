"""Finds and reads the files that evaluations name."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence

from pydantic import TypeAdapter, ValidationError

from pairloom.curation.core.errors import PairloomError, RowFailure
from pairloom.curation.core.locations import Location
from pairloom.curation.dataset.reader import as_source
from pairloom.curation.sources.documents import MAX_DOCUMENT_BYTES, coco_folder
from pairloom.curation.sources.encoding import decoded
from pairloom.curation.sources.files import IMAGE_SUFFIXES, Volume, suffix_of
from pairloom.curation.sources.settings import SourceSettings
from pairloom.curation.sources.splitting import SourceFile

_HELD_OUT_EVERY = 5
_SETTINGS = SourceSettings()


def volume_at(location: Location) -> Volume:
    volume = Volume(as_source(location))
    if not volume.fs.exists(volume.path):
        raise PairloomError(f"{location} does not exist")
    return volume


def image_names(volume: Volume, folder: str) -> list[str]:
    names = volume.files_under(folder) if volume.fs.isdir(folder) else []
    return [name for name in names if suffix_of(name) in IMAGE_SUFFIXES]


def read_files(volume: Volume, paths: Iterable[str]) -> Iterator[bytes | RowFailure]:
    for path in paths:
        try:
            yield volume.content(path, _SETTINGS.max_image_bytes)
        except RowFailure as failure:
            yield failure


def read_text(volume: Volume) -> str:
    with volume.open(volume.path) as stream:
        content = stream.read(MAX_DOCUMENT_BYTES + 1)
    if len(content) > MAX_DOCUMENT_BYTES:
        raise PairloomError(f"{volume.url(volume.path)} holds over {MAX_DOCUMENT_BYTES >> 20} MB")
    return decoded(content, _SETTINGS.encoding)


def read_json[T](volume: Volume, kind: type[T]) -> T:
    return _parsed(TypeAdapter(kind), read_text(volume), volume.url(volume.path))


def read_json_lines[T](volume: Volume, kind: type[T]) -> list[T]:
    adapter, lines = TypeAdapter(kind), enumerate(read_text(volume).split("\n"), 1)
    return [_parsed(adapter, line, f"{volume.url(volume.path)}, line {n}") for n, line in lines if line.strip()]


def _parsed[T](adapter: TypeAdapter[T], text: str, where: str) -> T:
    try:
        return adapter.validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        raise PairloomError(
            ": ".join(filter(None, [where, ".".join(map(str, problem["loc"])), problem["msg"]]))
        ) from None


def listed_images(listing: Volume, names: Sequence[str], folder: Location | None) -> tuple[Volume, list[str]]:
    """Where the images that a file names are: in `folder` if that is given, or else near the file."""
    if folder:
        volume = volume_at(folder)
        base = volume.path
    else:
        near = coco_folder(list(names[:20]), SourceFile(listing, listing.path, _SETTINGS))
        volume, base = listing, posixpath.join(posixpath.dirname(listing.path), near)
    paths = [posixpath.normpath(posixpath.join(base, name)) for name in names]
    if not any(map(volume.stamp, paths)):
        example = f", such as {volume.url(paths[0])}" if paths else ""
        raise PairloomError(f"no image of {listing.url(listing.path)} is found{example}; give their folder as --images")
    return volume, paths


def held_out[T](items: Sequence[T]) -> tuple[list[T], list[T]]:
    """Those to fit a probe on, and every fifth to score it on."""
    if len(items) < _HELD_OUT_EVERY:
        raise PairloomError(f"a probe needs {_HELD_OUT_EVERY} images or more, or a --test set; there are {len(items)}")
    fitted = [item for number, item in enumerate(items, 1) if number % _HELD_OUT_EVERY]
    return fitted, list(items[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY])

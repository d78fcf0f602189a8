"""Image files, each with the sidecars or the class folder that describe it."""

import posixpath
from collections.abc import Iterator
from typing import Any

from pairloom.curation.errors import RowFailure
from pairloom.curation.sources.records import Record
from pairloom.curation.sources.sidecars import MAX_SIDECAR_BYTES, describe_from, label_from_folder, possible_sidecars
from pairloom.curation.sources.splitting import Piece, SourceFile

# Names inside the folder: an image, then its sidecars.
Address = list[list[str]]


def plan(file: SourceFile) -> Iterator[Piece]:
    """For an image that is named as a source by itself."""
    sidecars = () if file.volume.is_web else filter(file.volume.stamp, dict.fromkeys(possible_sidecars(file.path)))
    yield Piece(1, [[posixpath.basename(path) for path in (file.path, *sidecars)]])


def stamp(folder: SourceFile, address: Address) -> Any:
    return [[name, folder.volume.stamp(posixpath.join(folder.path, name))] for names in address for name in names]


def read(folder: SourceFile, address: Address) -> Iterator[Record]:
    def content_of(name: str, max_bytes: int) -> bytes:
        return folder.volume.content(posixpath.join(folder.path, name), max_bytes)

    for image, *sidecars in address:
        url = folder.volume.url(posixpath.join(folder.path, image))
        record = Record(source=f"{folder.url}#{image}", origin=url)
        try:
            describe_from(record, ((name, content_of(name, MAX_SIDECAR_BYTES)) for name in sidecars), folder.settings)
            label_from_folder(record, image, folder.settings)
            record.image = content_of(image, folder.settings.max_image_bytes)
        except RowFailure as failure:
            record.failure = failure
        yield record

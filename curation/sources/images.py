"""Image files, each with the sidecars or the class folder that describe it."""

import posixpath
from collections.abc import Iterator
from typing import Any

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.sources.labels import add_label
from pairloom.curation.sources.records import Record
from pairloom.curation.sources.sidecars import MAX_SIDECAR_BYTES, describe_from, possible_sidecars
from pairloom.curation.sources.splitting import Piece, SourceFile

# For each image its "names" inside the folder, its own and then those of its sidecars, and perhaps a "label".
Address = list[dict[str, Any]]


def plan(file: SourceFile) -> Iterator[Piece]:
    """For an image that is named as a source by itself."""
    sidecars = () if file.volume.is_web else filter(file.volume.stamp, dict.fromkeys(possible_sidecars(file.path)))
    yield Piece(1, [{"names": [posixpath.basename(path) for path in (file.path, *sidecars)]}])


def stamp(folder: SourceFile, address: Address) -> Any:
    return [
        folder.volume.stamp(posixpath.join(folder.path, name)) for entry in address for name in entry["names"]
    ], address


def read(folder: SourceFile, address: Address) -> Iterator[Record]:
    def content_of(name: str, max_bytes: int) -> bytes:
        return folder.volume.content(posixpath.join(folder.path, name), max_bytes)

    for entry in address:
        image, *sidecars = entry["names"]
        url = folder.volume.url(posixpath.join(folder.path, image))
        record = Record(source=f"{folder.url}#{image}", origin=url)
        try:
            describe_from(record, ((name, content_of(name, MAX_SIDECAR_BYTES)) for name in sidecars), folder.settings)
            add_label(record, entry.get("label"), folder.settings)
            record.image = content_of(image, folder.settings.max_image_bytes)
        except RowFailure as failure:
            record.failure = failure
        yield record

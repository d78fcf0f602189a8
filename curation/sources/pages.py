"""Saved HTML pages."""

import posixpath
from collections.abc import Iterator

from pairloom.curation.sources import images
from pairloom.curation.sources.markup import page_records
from pairloom.curation.sources.records import Record
from pairloom.curation.sources.splitting import TYPICAL_IMAGES_IN_PAGE, Piece, SourceFile

stamp = images.stamp


def plan(file: SourceFile) -> Iterator[Piece]:
    yield Piece(TYPICAL_IMAGES_IN_PAGE, [{"names": [posixpath.basename(file.path)]}])


def read(folder: SourceFile, address: images.Address) -> Iterator[Record]:
    for entry in address:
        path = posixpath.join(folder.path, *entry["names"])
        url = folder.volume.url(path)
        with folder.volume.open(path) as stream:
            yield from page_records(stream.read, url, url if folder.volume.is_web else None, {})

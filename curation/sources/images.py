"""Image files, each with the sidecars or the class folder that describe it."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.sources.guessing import spread
from pairloom.curation.sources.labels import LABELS, add_label
from pairloom.curation.sources.pairing import SIDECAR_SUFFIXES
from pairloom.curation.sources.records import Record
from pairloom.curation.sources.sidecars import (
    MAX_SIDECAR_BYTES,
    SAMPLED_SIDECARS,
    SIDECARS,
    Sidecars,
    describe_from,
    surveyed,
)
from pairloom.curation.sources.splitting import Piece, SourceFile

# For each image its "names" inside the folder, its own and then those of its sidecars, and perhaps a "label".
Address = list[dict[str, Any]]


def plan(file: SourceFile) -> Iterator[Piece]:
    """For an image that is named as a source by itself."""
    starts = () if file.volume.is_web else (posixpath.splitext(file.path)[0], file.path)
    possible = (start + end for suffix in SIDECAR_SUFFIXES for start in starts for end in (suffix, suffix.upper()))
    paths = (file.path, *filter(file.volume.stamp, dict.fromkeys(possible)))
    address = [{"names": list(map(posixpath.basename, paths))}]
    sidecar_language(replace(file, path=posixpath.dirname(file.path)), address)
    yield Piece(1, address)


def sidecar_language(folder: SourceFile, address: Address) -> str | None:
    """From a sample, whose keys also join the survey."""
    described = spread([entry["names"] for entry in address if entry["names"][1:]], SAMPLED_SIDECARS)
    return surveyed(((image, _contents(folder, sidecars)) for image, *sidecars in described), folder)


def stamp(folder: SourceFile, address: Address) -> Any:
    return [
        folder.volume.stamp(posixpath.join(folder.path, name)) for entry in address for name in entry["names"]
    ], address


def read(folder: SourceFile, address: Address) -> Iterator[Record]:
    hints = folder.guesses.hints
    for entry in address:
        image, *sidecars = entry["names"]
        url = folder.volume.url(posixpath.join(folder.path, image))
        record = Record(source=f"{folder.url}#{image}", origin=url)
        try:
            describe_from(record, image, _contents(folder, sidecars), folder, hints.get(SIDECARS))
            add_label(record, entry.get("label"), folder, hints.get(LABELS))
            record.image = folder.volume.content(posixpath.join(folder.path, image), folder.settings.max_image_bytes)
        except RowFailure as failure:
            record.failure = failure
        yield record


def _contents(folder: SourceFile, names: list[str]) -> Sidecars:
    return ((name, folder.volume.content(posixpath.join(folder.path, name), MAX_SIDECAR_BYTES)) for name in names)

"""From the arguments of a command to records."""

import glob
import json
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow.parquet as pq

from pairloom.curation.errors import PairloomError, RowFailure
from pairloom.curation.sources.files import IMAGE_SUFFIXES, Volume, suffix_of
from pairloom.curation.sources.records import Caption, Record, Split
from pairloom.curation.sources.settings import SourceSettings
from pairloom.curation.storage import digest


def locate(arguments: Sequence[str]) -> list[str]:
    locations = set()
    for argument in arguments:
        volume = Volume(argument)
        if volume.fs.exists(volume.path):
            paths = [volume.path]
        elif not glob.has_magic(volume.path) or not (paths := volume.fs.glob(volume.path)):
            raise PairloomError(f"the source {argument} does not exist")
        locations.update(volume.url(posixpath.normpath(path)) for path in paths)
    return sorted(locations)


def plan(location: str, settings: SourceSettings) -> list[Split]:
    volume = Volume(location)
    rows = len(_rows(volume))
    size = min(max(rows // 16, 64), 8192)
    return [
        Split(location=location, kind="table", rows=min(size, rows - start), part=[start, start + size])
        for start in range(0, rows, size)
    ]


def stamp(split: Split, settings: SourceSettings) -> str:
    volume = Volume(split.location)
    return digest([volume.stamp(path) for path in volume.fs.find(volume.path)])


def read(split: Split, settings: SourceSettings) -> Iterator[Record]:
    volume = Volume(split.location)
    start, stop = split.part
    for number, row in enumerate(_rows(volume)[start:stop], start + 1):
        row = {name.lower(): value for name, value in row.items()}
        source = f"{split.location}#{number}"
        record = Record(source=source, origin=row.get("url") or row.get("id") or source, id=row.get("id"))
        record.captions = [Caption(item["text"], item.get("lang")) for item in row.get("captions") or ()]
        if text := row.get("text") or row.get("caption"):
            record.captions.append(Caption(text, row.get("lang")))
        image = row.get("image")
        if isinstance(image, bytes):
            record.image = image
        elif image:
            path = posixpath.join(posixpath.dirname(volume.path), image)
            record.origin = volume.url(path)
            try:
                record.image = volume.content(path, settings.max_image_bytes)
            except RowFailure as failure:
                record.failure = failure
        elif record.origin.startswith(("http://", "https://")):
            record.url = record.origin
        else:
            record.failure = RowFailure("invalid_url")
        yield record


def _rows(volume: Volume) -> list[dict[str, Any]]:
    if volume.fs.isdir(volume.path):
        return [
            {"image": path, "text": posixpath.basename(posixpath.dirname(path))}
            for path in volume.fs.find(volume.path)
            if suffix_of(path) in IMAGE_SUFFIXES
        ]
    with volume.open(volume.path) as file:
        if suffix_of(volume.path) == ".parquet":
            return pq.read_table(file).to_pylist()
        return [json.loads(line) for line in file]

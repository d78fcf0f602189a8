"""From the arguments of a command to records: locate, plan on the driver, then stamp and read on the workers."""

import glob
import posixpath
from collections.abc import Iterator, Sequence

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.credentials import without_password
from pairloom.curation.core.errors import PairloomError, RowFailure
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import versions
from pairloom.curation.sources import rows
from pairloom.curation.sources.files import Volume, is_clutter
from pairloom.curation.sources.folders import planned_folder
from pairloom.curation.sources.kinds import TABLE_KINDS, Planned, planned, reader_of
from pairloom.curation.sources.notes import Notes
from pairloom.curation.sources.records import MAX_ROW_LENGTH, Record, Split, row_too_long
from pairloom.curation.sources.settings import SourceSettings
from pairloom.curation.sources.splitting import SourceFile

# Part of the name of staged records. Raise it when a reader gives other records for the same file and settings.
READING_VERSION = 2
_DETAIL_SHOWN = 1000


def locate(arguments: Sequence[str]) -> list[str]:
    """Absolute locations without repeats, in the order given; the matches of a glob are sorted."""
    locations: dict[str, None] = {}
    for argument in arguments:
        if not argument.strip():
            raise PairloomError("a source is an empty string")
        volume = Volume(argument)
        with volume.errors_named(volume.path):
            paths = [volume.path] if volume.fs.exists(volume.path) else _matches(volume, argument)
        for path in paths:
            locations[volume.url(posixpath.normpath(path) if volume.is_local else path)] = None
    return list(locations)


def plan(location: str, settings: SourceSettings, notes: Notes | None = None) -> list[Split]:
    volume = Volume(location)
    file = SourceFile(volume, volume.path, settings)
    with volume.errors_named(volume.path):
        plans = _planned_directory(file) if not volume.is_web and volume.fs.isdir(file.path) else list(planned(file))
    return [
        Split(location=location, kind=kind, rows=count, part={"path": path, "address": address})
        for kind, path, count, address in plans
    ]


def stamp(split: Split, settings: SourceSettings) -> str:
    """Changes whenever anything that `read` would open changes."""
    file = _file_of(split, settings)
    with file.volume.errors_named(file.path):
        return digest(reader_of(split.kind).stamp(file, split.part["address"]))


def read(split: Split, settings: SourceSettings, notes: Notes | None = None) -> Iterator[Record]:
    """A bad row is a record with a failure; a source that cannot be read to its end raises PairloomError."""
    file, reader, address = _file_of(split, settings), reader_of(split.kind), split.part["address"]
    is_table = split.kind in TABLE_KINDS
    with file.volume.errors_named(file.path):
        records = rows.records(reader.rows(file, address), file) if is_table else reader.read(file, address)
        yield from map(_storable, map(_within_limit, records))


def _matches(volume: Volume, argument: str) -> list[str]:
    if volume.is_web or not glob.has_magic(volume.path):
        raise PairloomError(f"the source {argument} does not exist{' or cannot be reached' * volume.is_web}")
    paths = sorted(path for path in volume.fs.glob(volume.path) if not is_clutter(posixpath.basename(path)))
    if not paths:
        raise PairloomError(f"the source {argument} matches no file")
    return paths


def _planned_directory(folder: SourceFile) -> list[Planned]:
    if versions(Store(folder.url)):
        return [Planned("published", folder.path, *piece) for piece in reader_of("published").plan(folder)]
    return planned_folder(folder)


def _file_of(split: Split, settings: SourceSettings) -> SourceFile:
    return SourceFile(Volume(split.location), split.part["path"], settings)


def _within_limit(record: Record) -> Record:
    if record.ledger_length <= MAX_ROW_LENGTH:
        return record
    return Record(source=record.source, origin=rows.shown(record.origin), failure=row_too_long())


def _storable(record: Record) -> Record:
    """JSON escapes and file names can hold half a surrogate pair, which no table can store."""
    # Only `url`, which stays in staging, keeps its password.
    record.origin = without_password(record.origin)
    for name in ("source", "origin", "url", "id", "extra", "page_lang"):
        if (text := getattr(record, name)) and not text.isascii():
            setattr(record, name, _whole(text))
    for index, caption in enumerate(record.captions):
        text, lang = caption.text, caption.lang
        if not text.isascii() or (lang and not lang.isascii()):
            record.captions[index] = caption._replace(text=_whole(text), lang=lang and _whole(lang))
    if record.failure:
        record.failure = RowFailure(record.failure.reason, _whole(record.failure.detail[:_DETAIL_SHOWN]))
    return record


def _whole(text: str) -> str:
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

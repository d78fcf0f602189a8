"""From the arguments of a command to records: locate, plan on the driver, then stamp and read on the workers."""

import glob
import posixpath
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.credentials import without_password
from pairloom.curation.core.errors import PairloomError, RowFailure
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import versions
from pairloom.curation.sources import rows
from pairloom.curation.sources.clutter import is_clutter, is_in_job_folder, sort_of
from pairloom.curation.sources.columns import missing_columns, named_columns, require_named_columns
from pairloom.curation.sources.files import NotASource, Volume
from pairloom.curation.sources.folders import planned_folder
from pairloom.curation.sources.kinds import TABLE_KINDS, Planned, kind_by_name, planned, reader_of
from pairloom.curation.sources.notes import Notes
from pairloom.curation.sources.records import MAX_ROW_LENGTH, Record, Split, row_too_long
from pairloom.curation.sources.settings import SourceSettings
from pairloom.curation.sources.splitting import Guesses, SourceFile, Survey
from pairloom.curation.sources.table_logs import require_outside_tables

# Part of the name of staged records. Raise it when a reader gives other records for the same file and settings.
READING_VERSION = 3
_DETAIL_SHOWN = 1000


def locate(arguments: Sequence[str], notes: Notes | None = None) -> list[str]:
    """Absolute locations without repeats, in the order given; the matches of a glob are sorted."""
    locations: dict[str, None] = {}
    for argument in arguments:
        if not argument.strip():
            raise PairloomError("a source is an empty string")
        volume = Volume(argument)
        with volume.errors_named(volume.path):
            paths = [volume.path] if volume.fs.exists(volume.path) else _matches(volume, argument, notes or Notes())
        for path in paths:
            locations[volume.url(posixpath.normpath(path) if volume.is_local else path)] = None
    return list(locations)


def check_settings(locations: Sequence[str], settings: SourceSettings) -> None:
    """UsageError if a setting names a column that none of these sources has. Their starts mostly suffice to tell."""
    if not (locations and named_columns(settings)):
        return
    names: list[str] = []
    for is_quick in (True, False):
        for location in locations:
            survey = Survey(is_quick)
            with suppress(NotASource):
                surveyed_splits(location, settings, Notes(), survey)
            if not missing_columns(settings, names := list(dict.fromkeys(names + survey.all_names))):
                return
    require_named_columns(settings, names)


def plan(location: str, settings: SourceSettings, notes: Notes | None = None, *, checked: bool = False) -> list[Split]:
    """UsageError if a setting names a column that this source lacks, unless the settings are `checked` already."""
    survey = Survey()
    try:
        splits = surveyed_splits(location, settings, notes or Notes(), survey)
    except NotASource:
        if survey.all_names and not checked:
            require_named_columns(settings, survey.all_names)
        raise
    if not checked:
        require_named_columns(settings, survey.all_names)
    return splits


def surveyed_splits(location: str, settings: SourceSettings, notes: Notes, survey: Survey) -> list[Split]:
    volume = Volume(location)
    file = SourceFile(volume, volume.path, settings, notes=notes, survey=survey)
    with volume.errors_named(volume.path):
        is_folder = not volume.is_web and volume.fs.isdir(file.path)
        plans = _planned_directory(file) if is_folder else planned(file)
        if not is_folder and any(each.kind == "parquet" for each in plans):
            require_outside_tables(volume, posixpath.dirname(file.path))
    notes.update({"languages": {lang: 1 for each in plans for lang in each.guesses.hints.values()}})
    parts = ({"path": each.path, "address": each.address, "guesses": asdict(each.guesses)} for each in plans)
    return [
        Split(location=location, kind=each.kind, rows=each.rows, part=part, token=survey.token)
        for each, part in zip(plans, parts, strict=True)
    ]


def stamp(split: Split, settings: SourceSettings) -> str:
    """Changes whenever anything that `read` would open changes."""
    file = _file_of(split, settings, Notes(), Survey(token=split.token))
    with file.volume.errors_named(file.path):
        return digest(reader_of(split.kind).stamp(file, split.part["address"]))


def read(split: Split, settings: SourceSettings, notes: Notes | None = None) -> Iterator[Record]:
    """A bad row is a record with a failure; a source that cannot be read to its end raises PairloomError."""
    return surveyed_records(split, settings, notes or Notes(), Survey(token=split.token))


def surveyed_records(split: Split, settings: SourceSettings, notes: Notes, survey: Survey) -> Generator[Record]:
    file, reader, address = _file_of(split, settings, notes, survey), reader_of(split.kind), split.part["address"]
    is_table = split.kind in TABLE_KINDS
    with file.volume.errors_named(file.path):
        records = rows.records(reader.rows(file, address), file) if is_table else reader.read(file, address)
        yield from map(_storable, map(_within_limit, records))


def _matches(volume: Volume, argument: str, notes: Notes) -> list[str]:
    if volume.is_web or not glob.has_magic(volume.path):
        raise PairloomError(f"the source {argument} does not exist{' or cannot be reached' * volume.is_web}")
    # What the user spelled out is meant, whatever it is called.
    start, paths = len(posixpath.join(posixpath.dirname(re.split(r"[*?[]", volume.path)[0]), "")), []
    for path in sorted(volume.fs.glob(volume.path)):
        if is_clutter(name := path[start:]) or (is_in_job_folder(name) and kind_by_name(name) in TABLE_KINDS):
            notes.add("unused_files", sort_of(name))
        else:
            paths.append(path)
    if not paths:
        raise PairloomError(f"the source {argument} matches no file")
    return paths


def _planned_directory(folder: SourceFile) -> list[Planned]:
    if versions(Store(folder.url)):
        return [
            Planned("published", folder.path, piece.rows, piece.address, Guesses())
            for piece in reader_of("published").plan(folder)
        ]
    return planned_folder(folder)


def _file_of(split: Split, settings: SourceSettings, notes: Notes, survey: Survey) -> SourceFile:
    guesses = Guesses(**split.part["guesses"])
    return SourceFile(Volume(split.location), split.part["path"], settings, notes=notes, guesses=guesses, survey=survey)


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

"""A quick look at how a source will be read, from the start of its files only."""

import posixpath
from itertools import islice
from typing import Any

from pairloom.curation.sources import reading
from pairloom.curation.sources.columns import Columns, columns_of
from pairloom.curation.sources.files import Volume
from pairloom.curation.sources.notes import Notes
from pairloom.curation.sources.records import Record, Split
from pairloom.curation.sources.settings import SourceSettings
from pairloom.curation.sources.splitting import QUICK_ROWS, Guesses, Survey
from pairloom.curation.text.cleaning import clean
from pairloom.curation.text.settings import TextSettings

PAIRS_SHOWN = 10
_SPLITS_READ = 4
_KINDS = {
    "delimited": "text table",
    "json_lines": "JSON Lines",
    "documents": "JSON or workbook",
    "parquet": "Parquet",
    "images": "images",
    "pages": "web pages",
    "tars": "tar",
    "warc": "WARC or WAT",
    "published": "pairloom dataset",
}


def preview(location: str, settings: SourceSettings, text: TextSettings) -> dict[str, Any]:
    survey, notes, volume = Survey(is_quick=True), Notes(), Volume(location)
    splits = reading.surveyed_splits(location, settings, notes, survey)
    # The first split of each file comes before the second of any.
    firsts = {(split.kind, split.part["path"]): split for split in reversed(splits)}
    ordered = sorted(splits, key=lambda split: split is not firsts[split.kind, split.part["path"]])
    records: list[Record] = []
    for split in ordered[:_SPLITS_READ]:
        read = reading.surveyed_records(split, settings, notes, survey)
        for record in islice(read, QUICK_ROWS):
            record.image = None
            records.append(record)
        survey.is_whole &= next(read, None) is None
        read.close()
    pairs = [pair for record in records[:PAIRS_SHOWN] for pair in _pairs(record, text)]
    tables = [
        _table(posixpath.basename(path), survey.tables[path], Guesses(**split.part["guesses"]), settings)
        for (_, path), split in sorted(firsts.items())
        if path in survey.tables
    ]
    if survey.sidecar_keys:
        tables.append(_sidecars(tuple(survey.sidecar_keys), settings))
    return {
        "source": location,
        "kind": _kind(splits, is_folder=not volume.is_web and volume.fs.isdir(volume.path)),
        "is_whole": survey.is_whole and len(splits) <= _SPLITS_READ,
        "tables": tables,
        "images_seen": len(records),
        "images_without_text": sum(not record.captions for record in records if not record.failure),
        "failures": sum(bool(record.failure) for record in records),
        "notes": notes.as_json(),
        "pairs": pairs[:PAIRS_SHOWN],
    }


def _kind(splits: list[Split], *, is_folder: bool) -> str:
    kinds = ", ".join(dict.fromkeys(_KINDS[split.kind] for split in splits)) or "empty table"
    return f"folder of {kinds}" if is_folder and kinds != _KINDS["published"] else kinds


def _table(name: str, names: tuple[str, ...], guesses: Guesses, settings: SourceSettings) -> dict[str, Any]:
    columns = columns_of(names, settings, guesses.image_column)
    return {"file": name, "columns": _roles(names, columns, guesses.hints)}


def _sidecars(keys: tuple[str, ...], settings: SourceSettings) -> dict[str, Any]:
    columns = columns_of(keys, settings)._replace(images=(), url=None)
    return {"file": "JSON sidecars", "columns": _roles(keys, columns, {})}


def _roles(names: tuple[str, ...], columns: Columns, hints: dict[str, str]) -> list[dict[str, str | None]]:
    roles = dict.fromkeys(columns.template.parts[1::2] if columns.template else (), "part of the template")
    langs: dict[str, str | None] = dict(hints)
    for choice in columns.texts:
        for role, listed in (("text", choice.all), ("text, if the row has no other", choice.others)):
            roles |= {column.name: role for column in listed}
            langs |= {column.name: column.lang for column in listed if column.lang}
    named = {columns.lang: "language", columns.id: "id", columns.url: "image URL, if the row has no file"}
    roles |= {name: role for name, role in named.items() if name}
    roles |= {column.name: "image URL" if column.is_url else "image" for column in columns.images}
    return [{"name": name, "role": roles.get(name, "unused"), "lang": langs.get(name)} for name in names]


def _pairs(record: Record, settings: TextSettings) -> list[dict[str, str | None]]:
    reason = record.failure.reason if record.failure else None
    image = {"source": record.source, "origin": record.origin, "reason": reason}
    texts = [clean(caption, record.page_lang, settings) for caption in record.captions]
    found = [image | {"text": text, "lang": lang, "text_issue": issue} for text, lang, issue in texts]
    return found or [image | {"text": None, "lang": None, "text_issue": None}]

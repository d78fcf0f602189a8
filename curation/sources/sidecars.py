"""The `.txt` and `.json` files that describe the image beside them, in a folder or in a tar."""

import posixpath
from collections.abc import Container, Iterable

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.sources.columns import columns_of
from pairloom.curation.sources.encoding import decoded
from pairloom.curation.sources.json_lines import parsed
from pairloom.curation.sources.records import MAX_ROW_LENGTH, Record
from pairloom.curation.sources.rows import describe
from pairloom.curation.sources.settings import SourceSettings
from pairloom.curation.text.captions import Caption

MAX_SIDECAR_BYTES = MAX_ROW_LENGTH
SIDECAR_SUFFIXES = (".json", ".txt", ".caption")


def possible_sidecars(image: str) -> list[str]:
    stem = posixpath.splitext(image)[0]
    return [
        base + spelling
        for suffix in SIDECAR_SUFFIXES
        for base in (stem, image)
        for spelling in (suffix, suffix.upper())
    ]


def sidecars_among(names: Container[str], image: str) -> list[str]:
    return [name for name in dict.fromkeys(possible_sidecars(image)) if name in names]


def describe_from(record: Record, sidecars: Iterable[tuple[str, bytes]], settings: SourceSettings) -> None:
    """RowFailure if a sidecar cannot be read, so that its text is not lost unnoticed."""
    for name, content in sidecars:
        text = decoded(content, settings.encoding).strip()
        if text and name.lower().endswith(".json"):
            if isinstance(cells := parsed(text), RowFailure):
                raise RowFailure("malformed_sidecar", f"{name}: {cells.detail}")
            columns = columns_of(tuple(cells), settings)
            # Here a URL or a file name is a fact about the image, to be kept with the other columns.
            kept = (*columns.extra, columns.reference) if columns.reference else columns.extra
            describe(record, cells, columns._replace(extra=kept))
            lang = cells[columns.lang] if columns.lang else None
            record.page_lang = lang if isinstance(lang, str) else None
        elif text and all(caption.text != text for caption in record.captions):
            record.captions.append(Caption(text, record.page_lang))

"""Turns input images with their captions into pairs, the rows of the ledger."""

import numpy as np
import pyarrow as pa

from pairloom.curation.core.tables import with_columns
from pairloom.curation.text.captions import Caption
from pairloom.curation.text.cleaning import CleanText, clean
from pairloom.curation.text.settings import TextSettings

_NO_TEXT = CleanText(None, "und", None)
_TEXTS = pa.schema(
    [
        ("record", pa.int32()),
        *((name, pa.string()) for name in ("text", "lang", "text_issue", "kind", "ocr", "ocr_lang")),
    ]
)


def cleaned_texts(records: pa.Table, settings: TextSettings) -> pa.Table:
    """One row for each caption, and one for each record that has none."""
    rows = []
    columns = (records[name].to_pylist() for name in ("captions", "page_lang", "ocr"))
    for index, (captions, page_lang, ocr) in enumerate(zip(*columns, strict=True)):
        read = cleaned_reading(ocr, page_lang, settings)
        texts = [(clean(Caption(**caption), page_lang, settings), caption["kind"]) for caption in captions]
        rows += [(index, *text, kind, *read) for text, kind in texts or [(_NO_TEXT, None)]]
    return pa.table(list(zip(*rows, strict=True)), _TEXTS) if rows else _TEXTS.empty_table()


def cleaned_reading(ocr: str | None, page_lang: str | None, settings: TextSettings) -> tuple[str | None, str]:
    """What OCR found, and its language. It is None if the image was not read, and empty if nothing is left."""
    read = clean(Caption(ocr, kind="ocr"), page_lang, settings) if ocr else _NO_TEXT
    return None if ocr is None else read.text or "", read.lang


def pairs_of(records: pa.Table, texts: pa.Table) -> pa.Table:
    undecided = pa.nulls(len(texts), pa.string())
    return with_columns(
        records.drop_columns("captions").take(texts["record"]),
        **{name: texts[name] for name in _TEXTS.names[1:]},
        position=pa.array(np.arange(len(texts))),
        verdict=undecided,
        reason=undecided,
    )

"""The `.txt` and `.json` files that describe the image beside them, in a folder or in a tar."""

import json
import posixpath
import re
from collections.abc import Iterable

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.sources.clutter import sort_of
from pairloom.curation.sources.column_names import text_name
from pairloom.curation.sources.columns import columns_of
from pairloom.curation.sources.encoding import decoded, encoding_of
from pairloom.curation.sources.guessing import hint_for
from pairloom.curation.sources.json_lines import parsed
from pairloom.curation.sources.notes import Notes
from pairloom.curation.sources.pairing import ending_of
from pairloom.curation.sources.records import MAX_ROW_LENGTH, Record
from pairloom.curation.sources.row_texts import RowTexts
from pairloom.curation.sources.splitting import SourceFile
from pairloom.curation.text.caption_lines import captions_in
from pairloom.curation.text.captions import Caption

MAX_SIDECAR_BYTES = MAX_ROW_LENGTH
SAMPLED_SIDECARS = 64
SIDECARS = "sidecars"
# A class and its box or outline, as detectors are trained on: `0 0.5 0.5 0.4 0.3`, or `Car 0.00 0 -1.58 587.01 ...`.
_NUMBER = r"[-+]?\d[\d.]*+(?:e[-+]?\d+)?"
_BOX = re.compile(rf"{_NUMBER}(?:[ ,\t]+{_NUMBER}){{3,}}|(?:[\w-]+ )?(?:{_NUMBER}[ ,]){{7,}}+[\w.-]+(?: \d)?")

Sidecars = Iterable[tuple[str, bytes]]


def describe_from(record: Record, image: str, sidecars: Sidecars, file: SourceFile, hint: str | None) -> None:
    """RowFailure if a sidecar cannot be read, so that its text is not lost unnoticed."""
    for name, content in sidecars:
        encoding = file.settings.encoding or ("utf-8" if content.isascii() else encoding_of(content))
        if not (file.settings.encoding or encoding.startswith("utf")):
            file.notes.add("encodings", encoding)
        text, ending = decoded(content, encoding).strip(), ending_of(name, image)
        if not text:
            continue
        if name.lower().endswith(".json"):
            _add_facts(record, name, text, file)
        elif not text[-1].isalpha() and all(_BOX.fullmatch(line) for line in map(str.strip, text.splitlines()) if line):
            file.notes.add("unused_files", f"{sort_of(name)} with only numbers")
        else:
            lang = text_name(posixpath.splitext(ending)[0]).lang or record.page_lang
            known = {caption.text for caption in record.captions}
            texts = [] if text in known else captions_in(text)
            file.notes.add("caption_lines", sort_of(name), len(texts) > 1)
            record.captions += [Caption(line, lang) for line in dict.fromkeys(texts) if line not in known]
    if hint:
        record.captions = [caption._replace(lang_hint=hint) for caption in record.captions]


def surveyed(samples: Iterable[tuple[str, Sidecars]], file: SourceFile) -> str | None:
    """Adds the keys in a sample of images' sidecars to the survey, and returns the language of their texts."""
    captions, quiet = [], file.noting(Notes())
    for image, sidecars in samples:
        record = Record(source="", origin="")
        try:
            describe_from(record, image, sidecars, quiet, None)
        except RowFailure:
            continue
        captions += record.captions[:16]
    return hint_for(captions)


def _add_facts(record: Record, name: str, text: str, file: SourceFile) -> None:
    if isinstance(cells := parsed(text), RowFailure):
        raise RowFailure("malformed_sidecar", f"{name}: {cells.detail}")
    columns = columns_of(tuple(cells), file.settings)
    file.survey.add_sidecar_keys(cells)
    # Here a URL or a file name is a fact about the image, to be kept with the other columns.
    kept = (*columns.extra, *(column.name for column in columns.images))
    texts, earlier = RowTexts(columns._replace(extra=kept), {}), record.extra
    texts.describe(record, cells)
    texts.add_to(file.notes, also_used=columns.reference)
    if earlier and record.extra:
        record.extra = json.dumps(json.loads(earlier) | json.loads(record.extra), ensure_ascii=False)
    lang = cells[columns.lang] if columns.lang else None
    record.page_lang = lang if isinstance(lang, str) else record.page_lang

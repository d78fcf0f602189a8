"""Everything in a row but its images: its captions, its id and the columns that are kept as they are."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from pairloom.curation.sources.cells import as_captions, as_id, as_json, as_text
from pairloom.curation.sources.columns import Columns, Template, TextColumn
from pairloom.curation.sources.notes import Notes
from pairloom.curation.sources.records import MAX_ROW_LENGTH, Record
from pairloom.curation.text.captions import Caption

TEMPLATE = "source.text_template"
_as_json_text = json.JSONEncoder(ensure_ascii=False).encode
# What an empty field leaves behind.
_LOOSE_MARKS = re.compile(r"\(\s*\)|\[\s*\]")
_SEPARATORS = " ,;:|/-–—"


class RowTexts:
    """For the rows that have one set of columns."""

    def __init__(self, columns: Columns, hints: Mapping[str, str]) -> None:
        self.columns, self._hints, self._rows = columns, hints, 0
        self._empty: Counter[str] = Counter()
        self._second_choices: Counter[str] = Counter()

    def describe(self, record: Record, cells: Mapping[str, Any]) -> dict[str, list[Caption]]:
        """Returns the record's new captions by their column."""
        columns, kept = self.columns, self.columns.extra
        lang = cells[columns.lang] if columns.lang else None
        self._rows += 1
        found: dict[str, list[Caption]] = {}
        if columns.template:
            if text := _filled(columns.template, cells):
                own = columns.template.lang or as_text(lang)
                found[TEMPLATE] = [Caption(text, own, "caption", self._hints.get(TEMPLATE))]
            else:
                self._empty[TEMPLATE] += 1
        for always, others in columns.texts:
            before = len(found)
            for column in always:
                if captions := self._captions(cells, column, lang):
                    found[column.name] = captions
                    continue
                self._empty[column.name] += 1
                if cell if isinstance(cell := cells[column.name], dict | list) else as_text(cell):
                    kept += (column.name,)
            for column in others if len(found) == before else ():
                if captions := self._captions(cells, column, lang):
                    found[column.name] = captions
                    kept = tuple(name for name in kept if name != column.name)
                    self._second_choices[column.name] += 1
                    break
        for captions in found.values():
            record.captions += captions
        if columns.id:
            record.id = as_id(cells[columns.id])
        if kept:
            record.extra = _as_json_text({name: as_json(cells[name]) for name in kept})
        return found

    def add_to(self, notes: Notes, *, also_used: str | None = None) -> None:
        """Each column is counted in rows."""
        fields = self.columns.template.parts[1::2] if self.columns.template else ()
        for name in self.columns.extra:
            if name not in (self.columns.url, also_used, *fields):
                notes.add("unused_columns", name, self._rows - self._second_choices[name])
        notes.update({"columns_without_text": self._empty, "second_choice_texts": self._second_choices})

    def _captions(self, cells: Mapping[str, Any], column: TextColumn, lang: Any) -> list[Caption]:
        return as_captions(cells[column.name], column.lang or lang, column.name, self._hints.get(column.name))


def _filled(template: Template, cells: Mapping[str, Any]) -> str | None:
    parts = list(template.parts)
    parts[1::2] = values = [_field(cells.get(name))[:MAX_ROW_LENGTH] for name in parts[1::2]]
    if all(values):
        return "".join(parts).strip()
    return _LOOSE_MARKS.sub("", "".join(parts)).strip(_SEPARATORS) if any(values) else None


def _field(cell: Any) -> str:
    return ", ".join(filter(None, map(as_text, cell))) if isinstance(cell, list) else as_text(cell) or ""

"""What the readers guessed about a source, and what they left unused."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Self

NotesJson = dict[str, dict[str, int]]
MAX_NAMES = 64
OTHERS = "(others)"
_NAME_LENGTH = 48
_NAMES_SHOWN = 6
# A key of a JSON object, or a cell that was taken for a header, can be anything.
_PRIVATE = re.compile(r"://|\w@\w|^/|^\\\\|^[A-Za-z]:[/\\]")

# {total} is the sum of a topic's counts. {counts} lists its names with their counts, and {names} without.
_SENTENCES = {
    "unused_files": "Files not used ({total}): {counts}.",
    "tables_without_images": "Tables with no image column: {names}. Name it with source.image_column or "
    "source.url_column.",
    "unfetched_lists": "Lists of URLs in a folder of images were not fetched: {names}. Name them as sources, or set "
    "source.url_column.",
    "unused_sheets": "Sheets with no image column: {names}.",
    "unused_columns": "Columns not used ({distinct}), and kept in extra: {names}. Name any that hold texts with "
    "source.text_columns.",
    "no_text_column": "No text column was found in {names}. Name one with source.text_columns, or join several with "
    "source.text_template.",
    "columns_without_text": "Rows in which a text column gave no text: {counts}.",
    "second_choice_texts": "Rows whose first text column was empty took their text from {counts}.",
    "no_value": "Cells that were read as empty: {counts}.",
    "found_columns": "The images were taken from {names}, because of what is in it. Choose another column with "
    "source.image_column or source.url_column.",
    "headerless_tables": "No header was found in {names}, so the columns were told by what is in them.",
    "several_images": "Rows with several images: {counts}.",
    "found_files": "Images that were not where their table says, but for which exactly one file fits: {counts}.",
    "encodings": "Files that are not in UTF-8 were read as {counts}. If letters come out wrong, set source.encoding.",
    "folder_labels": "Folder names became the texts of images ({total}): {counts}. To stop this, set "
    "source.folder_labels=false.",
    "caption_lines": "Text files that were read as one caption on each line: {total}.",
    "languages": "Short texts took the language of the others in their column: {names}. A lang column, or "
    "source.lang_column, overrules this.",
    "links_without_text": "Image links in WAT files that were left out because they have no text: {total}.",
}


class Notes:
    """Counts by topic and name, such as "unused_files" and ".xml". A topic's further names count as OTHERS."""

    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = {}

    @classmethod
    def summed(cls, stored: Iterable[Mapping[str, Mapping[str, int]]]) -> Self:
        total = cls()
        for notes in stored:
            total.update(notes)
        return total

    def update(self, notes: Mapping[str, Mapping[str, int]]) -> None:
        for topic, counts in notes.items():
            for name, count in counts.items():
                self.add(topic, name, count)

    def add(self, topic: str, name: str, count: int = 1) -> None:
        if count:
            counts = self._counts.setdefault(topic, Counter())
            if name not in counts:
                name = OTHERS if _PRIVATE.search(name) else _printable(name)
            counts[name if name in counts or len(counts) < MAX_NAMES else OTHERS] += count

    def as_json(self) -> NotesJson:
        return {topic: dict(sorted(counts.items())) for topic, counts in sorted(self._counts.items())}

    def lines(self) -> list[str]:
        """One line for each topic, with its commonest names."""
        topics = [topic for topic in _SENTENCES | self._counts if topic in self._counts]
        return [_line(_SENTENCES.get(topic, "{topic}: {counts}."), topic, self._counts[topic]) for topic in topics]


def _printable(name: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in name[:_NAME_LENGTH])


def _line(sentence: str, topic: str, counts: Counter[str]) -> str:
    names = sorted(counts.keys() - {OTHERS}, key=lambda name: (-counts[name], name))
    shown = names[:_NAMES_SHOWN]
    rest = ["and others"] * (len(counts) > len(shown))
    return sentence.format(
        topic=topic,
        total=f"{counts.total():,}",
        distinct=f"over {len(names)}" if OTHERS in counts else len(names),
        names=", ".join(shown + rest),
        counts=", ".join([f"{name} ({counts[name]:,})" for name in shown] + rest),
    )

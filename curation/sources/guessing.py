"""What a sample of a table's rows tells: where its images are if no name says so, and the language of its texts."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.fetching.urls import MAX_URL_LENGTH
from pairloom.curation.sources.column_names import ANNOTATION_WORDS, IMAGE_WORDS, folded, words_of
from pairloom.curation.sources.columns import Columns, ImageColumn, listed, missing_columns
from pairloom.curation.sources.files import SIGNATURE_BYTES, NotASource
from pairloom.curation.sources.image_cells import WEB_URL, CellImage, cell_images, looks_like_image
from pairloom.curation.sources.records import Record
from pairloom.curation.sources.row_texts import RowTexts
from pairloom.curation.sources.splitting import SourceFile
from pairloom.curation.text.captions import Caption
from pairloom.curation.text.cleaning import JUDGED_LENGTH, language_hint

JUDGED_TEXTS = 256
_PARTITION = re.compile(r"([^=]+)=(.*)")
_NO_PARTITION = ("__HIVE_DEFAULT_PARTITION__", "")
_PAGE_URL = re.compile(r"(/|\.html?)([?#].*)?$")
_NOT_THE_SUBJECT = ANNOTATION_WORDS | {"logo", "icon", "avatar", "swatch"}

Cells = Mapping[str, Any] | RowFailure


class NoImageColumn(NotASource):
    def __init__(self, names: Iterable[str], file: SourceFile) -> None:
        self.names = names = list(names)
        file.survey.names |= dict.fromkeys(names)
        super().__init__(
            f"{file.url} has no image column among {listed(names)}: call it url or image, "
            "or name it with --set source.url_column=NAME or --set source.image_column=NAME"
        )


def spread[T](items: Sequence[T], count: int) -> list[T]:
    """At most `count`, at even steps from the first to the last."""
    if len(items) <= count:
        return list(items)
    return [items[index * (len(items) - 1) // (count - 1)] for index in range(count)]


def partition_values(path: str) -> dict[str, str | None]:
    """Hive, Spark and Arrow move columns out of a file and into the names of its folders: `lang=de/part-0.parquet`."""
    values: dict[str, str | None] = {}
    for folder in reversed(posixpath.dirname(path).split("/")):
        if not (match := _PARTITION.fullmatch(folder)):
            break
        values.setdefault(unquote(match[1]), None if match[2] in _NO_PARTITION else unquote(match[2]))
    return values


def checked_columns(names: Iterable[str], sample: Iterable[Cells], file: SourceFile) -> Columns:
    """Settles a table's columns, for which `sample` is read only if their names leave a doubt."""
    names = tuple(dict.fromkeys([*file.guesses.constants, *names]))
    file.survey.names |= dict.fromkeys(names)
    if is_in_doubt(file.columns(names), file):
        file.guesses.image_column = found_image_column(names, sample, file)
    if not (columns := file.columns(names)).images:
        raise NoImageColumn(names, file)
    if found := file.guesses.image_column:
        file.notes.add("found_columns", found.name)
    file.survey.tables[file.path] = names
    return columns


def is_in_doubt(columns: Columns, file: SourceFile) -> bool:
    """Whether no name tells the image column, or only one that a product's page could have as well."""
    if not columns.reference:
        return True
    is_named = file.settings.url_column and not any(
        setting == "url_column" for setting, _ in missing_columns(file.settings, [columns.reference])
    )
    return not is_named and bool(columns.extra) and folded(columns.reference) in ("link", "url")


def found_image_column(names: Sequence[str], sample: Iterable[Cells], file: SourceFile) -> ImageColumn | None:
    firsts: dict[str, list[CellImage]] = {name: [] for name in names}
    for cells in (cells for cells in sample if not isinstance(cells, RowFailure)):
        for name in firsts.keys() & cells.keys():
            for content, reference, _ in filter(None, cell_images(cells[name])[:1]):
                firsts[name].append(
                    CellImage(content and content[:SIGNATURE_BYTES], reference and reference[:MAX_URL_LENGTH])
                )
    addresses = [name for name in names if _mostly(WEB_URL.match(image.reference or "") for image in firsts[name])]
    candidates = [name for name in names if _mostly(map(_is_only_an_image, firsts[name]))]
    if usual := file.columns(tuple(names)).reference:
        pages = (_PAGE_URL.search(image.reference or "") for image in firsts[usual])
        if usual in candidates or not (folded(usual) == "link" or _mostly(pages)):
            return None
    elif not candidates:
        # Many addresses have no suffix. In a folder, though, a table of links is more often about something else.
        is_alone = len(addresses) == 1 and not file.guesses.is_in_folder
        candidates = [name for name in addresses if is_alone or IMAGE_WORDS.intersection(words_of(name))]
    subjects = [name for name in candidates if not _NOT_THE_SUBJECT.intersection(words_of(name))]
    best = max(subjects or ([] if usual else candidates), key=lambda name: len(firsts[name]), default=None)
    return None if best is None else ImageColumn(best, best in addresses)


def language_hints(sample: Iterable[Cells], file: SourceFile) -> dict[str, str]:
    """By column. A column with few texts goes by all the others."""
    captions: dict[str, list[Caption]] = defaultdict(list)
    for cells in sample:
        if not isinstance(cells, RowFailure):
            cells = {**file.guesses.constants, **cells}
            found = RowTexts(file.columns(tuple(cells)), {}).describe(Record(source="", origin=""), cells)
            for name, own in found.items():
                captions[name] += [caption._replace(text=caption.text[:JUDGED_LENGTH]) for caption in own[:16]]
    everything = [caption for own in captions.values() for caption in own]
    # Columns that the sample found empty may have texts further down.
    names = [*captions, *file.columns(file.survey.tables[file.path]).text_names]
    is_sparse = {name: len(captions.get(name, ())) < max(min(8, len(everything) / 2), 2) for name in names}
    shared = hint_for(everything) if any(is_sparse.values()) else None
    hints = {name: shared if sparse else hint_for(captions[name]) for name, sparse in is_sparse.items()}
    return {name: hint for name, hint in hints.items() if hint}


def hint_for(captions: Sequence[Caption]) -> str | None:
    # Not by even steps alone: captions often come in a fixed cycle of languages, and a step could hit only one.
    runs = spread(range(0, len(captions), 8), JUDGED_TEXTS // 8)
    return language_hint(caption for start in runs for caption in captions[start : start + 8])


def _is_only_an_image(image: CellImage) -> bool:
    """A caption may end with a file's name too."""
    return looks_like_image(image) and (image.reference or "").count(" ") < 4


def _mostly(answers: Iterable[object]) -> bool:
    answers = list(answers)
    return 2 * sum(map(bool, answers)) > len(answers)

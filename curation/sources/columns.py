"""Which column of a table means what."""

import difflib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from pairloom.curation.core.errors import UsageError
from pairloom.curation.sources import column_names as known
from pairloom.curation.sources.column_names import folded, image_name, text_names, text_rank
from pairloom.curation.sources.settings import TEMPLATE_FIELD, SourceSettings

_NAMES_SHOWN = 40


class ImageColumn(NamedTuple):
    name: str
    is_url: bool
    """An address column never causes a file to be read."""
    number: int | None = None


class TextColumn(NamedTuple):
    name: str
    lang: str | None = None
    number: int | None = None


class TextChoice(NamedTuple):
    """The columns of one language. Each of `all` gives a text; if none does, the first of `others` that has one."""

    all: tuple[TextColumn, ...]
    others: tuple[TextColumn, ...] = ()


class Template(NamedTuple):
    parts: tuple[str, ...]
    """Fixed text and the name of a column, in turn."""
    lang: str | None


class Columns(NamedTuple):
    images: tuple[ImageColumn, ...]
    url: str | None
    """The address to fetch if the first image column gives no file."""
    texts: tuple[TextChoice, ...]
    template: Template | None
    lang: str | None
    id: str | None
    extra: tuple[str, ...]
    """All but the images, the language, the id and the texts that are always used."""

    @property
    def reference(self) -> str | None:
        return self.images[0].name if self.images else None

    @property
    def holds_images(self) -> bool:
        return any(not column.is_url for column in self.images)

    @property
    def text_names(self) -> list[str]:
        fields = self.template.parts[1::2] if self.template else ()
        return [*(column.name for choice in self.texts for column in choice.all + choice.others), *fields]


class _Spellings:
    def __init__(self, names: Iterable[str]) -> None:
        names = list(names)
        self._names = {folded(name): name for name in reversed(names)} | {name: name for name in names}

    def all(self, wanted: Iterable[str | None]) -> list[str]:
        found = (name and (self._names.get(name) or self._names.get(folded(name))) for name in wanted)
        return [name for name in dict.fromkeys(found) if name]

    def first(self, *wanted: str | None) -> str | None:
        return next(iter(self.all(wanted)), None)

    def listed(self, setting: str | None) -> list[str]:
        """A setting names one column, or several with commas between them."""
        return [setting] if setting and setting in self._names else _parts(setting)


@lru_cache(maxsize=256)
def columns_of(names: tuple[str, ...], settings: SourceSettings, found: ImageColumn | None = None) -> Columns:
    """A name from the settings wins; the usual names still serve the job's other sources."""
    spellings = _Spellings(names)
    images, url = _named_images(spellings, settings) or _usual_images(names, spellings, found)
    lang = spellings.first(settings.lang_column, *known.LANG_NAMES)
    own_id = spellings.first(settings.id_column, *known.ID_NAMES)
    used = {*(column.name for column in images), lang, own_id}
    parts, template = text_names(names), _template(spellings, settings)
    if named := spellings.all(settings.text_columns):
        texts = [TextChoice(tuple(TextColumn(name, *parts[name][1:]) for name in named))]
    else:
        texts = [] if template else list(_usual_texts({name: parts[name] for name in names if name not in used}))
    used |= {column.name for choice in texts for column in choice.all}
    return Columns(images, url, tuple(texts), template, lang, own_id, tuple(name for name in names if name not in used))


def named_columns(settings: SourceSettings, names: Iterable[str] = ()) -> list[tuple[str, str]]:
    """Each setting with a column that it names."""
    spellings = _Spellings(names)
    wanted = {
        "url_column": spellings.listed(settings.url_column),
        "image_column": spellings.listed(settings.image_column),
        "text_columns": settings.text_columns,
        "text_template": TEMPLATE_FIELD.findall(settings.text_template or ""),
        "lang_column": [settings.lang_column],
        "id_column": [settings.id_column],
    }
    return [(setting, name) for setting, listed in wanted.items() for name in listed if name]


def missing_columns(settings: SourceSettings, names: Iterable[str]) -> list[tuple[str, str]]:
    spellings = _Spellings(names := list(names))
    return [(setting, name) for setting, name in named_columns(settings, names) if not spellings.first(name)]


def require_named_columns(settings: SourceSettings, names: Iterable[str]) -> None:
    """`names` are the columns of all the sources that the settings were given for."""
    for setting, name in missing_columns(settings, names := list(names))[:1]:
        by_spelling = {folded(other): other for other in names}
        nearest = difflib.get_close_matches(folded(name), by_spelling, 1, 0)
        advice = (
            f"did you mean {by_spelling[nearest[0]]!r}? The columns are {listed(names)}" if names else "none has any"
        )
        raise UsageError(f"source.{setting}: no source has a column {name!r}; {advice}")


def listed(names: Iterable[str]) -> str:
    shown = [repr(name[:40]) for name in names]
    rest = [f"and {len(shown) - _NAMES_SHOWN:,} more"] * (len(shown) > _NAMES_SHOWN)
    return ", ".join(shown[:_NAMES_SHOWN] + rest) or "no columns"


def _parts(setting: str | None) -> list[str]:
    return [part.strip() for part in (setting or "").split(",") if part.strip()]


def _image_column(name: str, is_url: bool) -> ImageColumn:
    return ImageColumn(name, is_url, known.text_name(name).number)


def _named_images(spellings: _Spellings, settings: SourceSettings) -> tuple[tuple[ImageColumn, ...], str | None] | None:
    files, urls = (spellings.all(spellings.listed(setting)) for setting in (settings.image_column, settings.url_column))
    url = urls.pop(0) if files and urls else None
    images = (*(_image_column(name, False) for name in files), *(_image_column(name, True) for name in urls))
    return (images, url) if images else None


def _usual_images(
    names: tuple[str, ...], spellings: _Spellings, found: ImageColumn | None
) -> tuple[tuple[ImageColumn, ...], str | None]:
    worded = {name: meaning for name in names if (meaning := image_name(name))}
    ranked = sorted(worded, key=worded.__getitem__)
    firsts = [name for name in ranked if not worded[name].is_further and worded[name].number < 2]
    file = spellings.first(*known.IMAGE_NAMES, *(name for name in firsts if not worded[name].is_url))
    url = spellings.first(*known.URL_NAMES, *(name for name in firsts if worded[name].is_url), *known.ANY_URL_NAMES)
    if found and found.name in names:
        # `Foto 2` goes with `Foto 1`.
        stem = known.text_name(found.name).stem
        numbered = (
            name for name in names if (parts := known.text_name(name)).stem == stem and parts.number is not None
        )
        return tuple(_image_column(name, found.is_url) for name in dict.fromkeys([found.name, *numbered])), None
    if file or url:
        first, url = _image_column(file or url or "", not file), url if file else None
    elif ranked:
        first = _image_column(ranked[0], worded[ranked[0]].is_url)
    else:
        return (), None
    # Without a number or a word such as "additional", a second name is another way to the same image.
    further = (name for name in ranked if worded[name][:2] != (False, -1) and name not in (first.name, url))
    return (first, *(_image_column(name, worded[name].is_url) for name in further)), url


def _usual_texts(parts: dict[str, known.TextName]) -> Iterator[TextChoice]:
    ranks = {name: rank for name in parts if (rank := text_rank(parts[name])) is not None}
    by_language = defaultdict(list)
    for name in sorted(ranks, key=ranks.__getitem__):
        by_language[parts[name].lang].append(TextColumn(name, *parts[name][1:]))
    has_main = False
    for columns in by_language.values():
        main = [column for column in columns if "".join(parts[column.name].stem) in known.MAIN_TEXT_NAMES]
        has_main |= bool(main)
        # Beside captions, a bare `name` is more often that of a file or a person.
        others = [
            column for column in columns if column not in main and not (has_main and folded(column.name) == "name")
        ]
        if main or others:
            yield TextChoice(tuple(main), tuple(others)) if main else TextChoice(tuple(others[:1]), tuple(others[1:]))


def _template(spellings: _Spellings, settings: SourceSettings) -> Template | None:
    parts = TEMPLATE_FIELD.split(settings.text_template or "")
    if not (fields := spellings.all(parts[1::2])):
        return None
    parts[1::2] = [spellings.first(name) or name for name in parts[1::2]]
    langs = {known.text_name(name).lang for name in fields} - {None}
    return Template(tuple(parts), langs.pop() if len(langs) == 1 else None)

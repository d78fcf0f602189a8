"""Which column of a table means what."""

import logging
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from pairloom.curation.sources.files import NotASource
from pairloom.curation.sources.settings import SourceSettings

_log = logging.getLogger(__name__)
# In order of preference, and spelled as `_folded` leaves them.
_URL = ("imageurl", "imgurl", "photourl", "photoimageurl", "cocourl", "imagelink", "url", "urls", "link", "src")
_IMAGE = (
    *("image", "img", "jpg", "png", "webp", "imagebytes", "imagepath", "imgpath", "imagefile", "imagename"),
    *("filepath", "filename", "path", "file", "photo"),
)
_TEXT = ("captions", "text", "caption")
_OTHER_TEXT = ("texts", "alttext", "alt", "txt", "sentences", "sentence", "description", "title", "prompt", "label")
_LANG = ("lang", "language")
_ID = ("id", "uid", "imageid", "sampleid", "key")
_NAMES_SHOWN = 12


class Columns(NamedTuple):
    image: str | None
    url: str | None
    texts: tuple[str, ...]
    lang: str | None
    id: str | None
    extra: tuple[str, ...]

    @property
    def reference(self) -> str | None:
        return self.image or self.url


@lru_cache(maxsize=256)
def columns_of(names: tuple[str, ...], settings: SourceSettings) -> Columns:
    """A name from the settings wins; the usual names still serve the job's other sources."""
    by_spelling = {_folded(name): name for name in reversed(names)} | {name: name for name in names}

    def present(wanted: Iterable[str | None]) -> list[str]:
        return [found for name in wanted if name and (found := by_spelling.get(name) or by_spelling.get(_folded(name)))]

    def first(*wanted: str | None) -> str | None:
        return next(iter(present(wanted)), None)

    image, url = first(settings.image_column), first(settings.url_column)
    if not (image or url):
        image, url = first(*_IMAGE), first(*_URL)
    texts = tuple(present(settings.text_columns) or present(_TEXT) or present(_OTHER_TEXT)[:1])
    lang, own_id = first(settings.lang_column, *_LANG), first(settings.id_column, *_ID)
    used = {image or url, *texts, lang, own_id}
    return Columns(image, url, texts, lang, own_id, tuple(name for name in names if name not in used))


def checked_columns(names: Iterable[str], where: str, settings: SourceSettings) -> Columns:
    names = tuple(names)
    columns = columns_of(names, settings)
    if not columns.reference:
        raise no_image_column(names, where)
    if settings.text_columns and not columns.texts:
        wanted = ",".join(settings.text_columns)
        raise NotASource(f"{where} has no column that source.text_columns={wanted} names; it has {_listed(names)}")
    if columns.extra and not columns.texts:
        advice = "name one with --set source.text_columns=NAME"
        _log.warning("%s has no text column among %s; %s", where, _listed(columns.extra), advice)
    spellings = set(map(_folded, names))
    named = (
        settings.url_column,
        settings.image_column,
        *settings.text_columns,
        settings.lang_column,
        settings.id_column,
    )
    for name in named:
        if name and _folded(name) not in spellings:
            _log.warning("%s has no column %r; it has %s", where, name, _listed(names))
    return columns


def no_image_column(names: Iterable[str], where: str) -> NotASource:
    return NotASource(
        f"{where} has no image column among {_listed(names)}: call it url or image, "
        "or name it with --set source.url_column=NAME or --set source.image_column=NAME"
    )


def _listed(names: Iterable[str]) -> str:
    shown = [repr(name[:40]) for name in names]
    return ", ".join(shown[:_NAMES_SHOWN] + ["..."] * (len(shown) > _NAMES_SHOWN)) or "no columns"


def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()

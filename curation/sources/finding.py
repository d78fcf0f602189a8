"""The file that a table means, when it is not at the path that the table gives."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.sources.column_names import ANNOTATION_WORDS, IMAGE_WORDS
from pairloom.curation.sources.files import IMAGE_SUFFIXES, Volume, suffix_of
from pairloom.curation.sources.splitting import SourceFile

# Among more files than this, nothing is looked for: the table may lie in a home folder.
MAX_SEARCHED_FILES = 2_000_000
_QUICKLY_SEARCHED_FILES = 200_000
_ABSOLUTE = re.compile(r"/|~/|[A-Za-z]:/|file://")
# Flickr8k and its heirs number an image's captions: `NAME.jpg#0`.
_CAPTION_NUMBER = re.compile(r"#\w{1,8}$")


class FoundFile(NamedTuple):
    path: str
    how: str


def caseless(name: str) -> str:
    """Windows and macOS take names that are equal in this form for the same."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def found_file(reference: str, path: str, file: SourceFile) -> FoundFile | None:
    """`path` is where `reference` leads, and nothing is there. None unless exactly one file fits."""
    if (bare := _CAPTION_NUMBER.sub("", path)) != path:
        if file.volume.stamp(bare):
            return FoundFile(bare, "without its #number")
        reference, path = _CAPTION_NUMBER.sub("", reference), bare
    folder, name = posixpath.split(path)
    if len(namesakes := _named(_index(file, folder, is_deep=False), name)) == 1:
        return FoundFile(posixpath.join(folder, namesakes[0]), "spelled in another way")
    given = reference.replace("\\", "/")
    parts = [caseless(part) for part in posixpath.dirname(given).split("/") if part not in ("", ".")]
    is_absolute = bool(_ABSOLUTE.match(given))
    if namesakes or ".." in parts:
        return None
    # If its folder is there, the file was deleted from it, and a namesake outside is another picture.
    start = posixpath.join(folder, "") if parts and file.volume.stamp(folder) else ""
    root = posixpath.dirname(file.path) if file.guesses.image_root is None else file.guesses.image_root
    fits = defaultdict(list)
    for candidate in _named(_index(file, root, is_deep=True), name):
        shared = _shared_folders(parts, candidate, root, is_absolute=is_absolute)
        if shared is not None and posixpath.join(root, candidate).startswith(start):
            fits[shared].append(candidate)
    best = fits[max(fits)] if fits else []
    return FoundFile(posixpath.join(root, best[0]), "in another folder") if len(best) == 1 else None


def _shared_folders(given: list[str], candidate: str, root: str, *, is_absolute: bool) -> int | None:
    """One path must end with the other: `train/1.jpg` is never `test/1.jpg`."""
    own = caseless(candidate).split("/")[:-1]
    if ANNOTATION_WORDS.intersection(own).difference(given):
        return None
    if own[max(len(own) - len(given), 0) :] == given:
        return len(given)
    if given[len(given) - len(own) :] == own and (
        own or is_absolute or given[-1] == caseless(posixpath.basename(root))
    ):
        return len(own)
    # `C:/export/1.jpg` is now in `images/`, or `images/1.jpg` beside the table.
    return 0 if set(own) <= IMAGE_WORDS and (is_absolute or set(given) <= IMAGE_WORDS) else None


def _named(index: dict[str, list[str]], name: str) -> list[str]:
    return index.get(caseless(name)) or index.get(caseless(unquote(name)), [])


def _index(file: SourceFile, folder: str, *, is_deep: bool) -> dict[str, list[str]]:
    limit = _QUICKLY_SEARCHED_FILES if file.survey.is_quick else MAX_SEARCHED_FILES
    index = _deep_index if is_deep else _flat_index
    return index(file.volume.url(folder), limit if is_deep else None, file.survey.token)


def _by_name(url: str, limit: int | None, token: str) -> dict[str, list[str]]:
    """Images by their names, with and without the suffix. `token` keeps one job from using another's listing."""
    names, index = [], defaultdict(list)
    with suppress(OSError, ValueError, PairloomError):
        volume = Volume(url)
        if limit is None:
            names = volume.names_in(volume.path)
        elif (listing := volume.listing(volume.path, limit, is_strict=False)).is_whole:
            names = listing.names
    for name in names:
        if suffix_of(name) in IMAGE_SUFFIXES:
            base = caseless(posixpath.basename(name))
            for key in (base, posixpath.splitext(base)[0]):
                index[key].append(name)
    return dict(index)


_deep_index, _flat_index = lru_cache(maxsize=2)(_by_name), lru_cache(maxsize=64)(_by_name)

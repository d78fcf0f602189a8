"""Which files of a folder, or members of a tar, go with which image. Only their names are looked at."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pairloom.curation.sources.column_names import ANNOTATION_WORDS, IMAGE_WORDS, folded, text_name, text_rank, words_of
from pairloom.curation.sources.columns import named_columns
from pairloom.curation.sources.files import suffix_of
from pairloom.curation.sources.finding import caseless
from pairloom.curation.sources.settings import SourceSettings

SIDECAR_SUFFIXES = (".json", ".txt", ".caption")
_BREAK = re.compile(r"[._ -]")
_TEXT_FOLDERS = frozenset({"caption", "captions", "text", "texts", "txt", "prompts", "descriptions"})
_SIDECAR_WORDS = ("", "cap", "tags", "meta", "metadata", "info")


class Pairing(NamedTuple):
    sidecars: dict[str, list[str]]
    """For each image that is a sample. One that is left out belongs to another, as a mask does."""
    endings: list[str]
    """What follows an image's name in the names of other files, such as `ocr.txt`. Settings can name these."""


def ending_of(name: str, image: str) -> str:
    """`de.txt` for `7.de.txt` beside `7.jpg`."""
    name, image = posixpath.basename(name), posixpath.basename(image)
    return name[len(posixpath.commonprefix([caseless(name), caseless(posixpath.splitext(image)[0])])) + 1 :]


def paired(images: Sequence[str], others: Iterable[str], settings: SourceSettings, *, is_tar: bool) -> Pairing:
    wanted = defaultdict(set)
    for setting, name in named_columns(settings):
        wanted[setting].add(folded(name))
    stems, whole_names = defaultdict(list), defaultdict(list)
    for image in images:
        stems[caseless(_stem(image))].append(image)
        whole_names[caseless(image)].append(image)
    parts = _parts_of_others(images, stems, is_tar=is_tar)
    endings = dict.fromkeys(suffix_of(image)[1:] for image in images) | dict.fromkeys(
        map(_field, images) if is_tar else ()
    )
    endings |= dict.fromkeys(parts.values())
    # To WebDataset, all after the first dot is the extension: `7.front.jpg` belongs with `7.txt`, unless `7.jpg` does.
    keys = defaultdict(list)
    for image in images if is_tar else ():
        if image not in parts:
            keys[caseless(_key(image))].append(image)
    sidecars: dict[str, list[str]] = {image: [] for image in images if image not in parts}
    strays = []
    for name in others:
        for start, ending in _cuts(name):
            if owners := whole_names.get(start) or stems.get(start) or keys.get(start):
                endings[ending] = None
                if _is_named(ending, wanted["text_columns"]) or _is_sidecar(ending, start in whole_names):
                    # Where case tells two images apart, it tells their sidecars apart too.
                    for image in [image for image in owners if name.startswith(_stem(image))] or owners:
                        if image in sidecars:
                            sidecars[image].append(name)
                break
        else:
            strays.append(name)
    for name, image in _in_parallel_folders(strays, sidecars):
        sidecars[image].append(name)
    if chosen := [image for image in images if _is_named(parts.get(image) or _field(image), wanted["image_column"])]:
        sidecars = _for_chosen(chosen, parts, sidecars)
    for names in sidecars.values():
        names.sort(key=lambda name: (suffix_of(name) != ".json", suffix_of(name) != ".txt", len(name), name))
    spellings = (spelling for ending in endings if ending for spelling in (ending, _stem(ending)))
    return Pairing(sidecars, list(dict.fromkeys(spellings)))


def _stem(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if dot and "/" not in suffix else name


def _field(name: str) -> str:
    return name.rpartition("/")[2].partition(".")[2]


def _key(name: str) -> str:
    return name[: -len(field) - 1] if (field := _field(name)) else name


def _cuts(name: str) -> Iterator[tuple[str, str]]:
    """Each way to read a name as that of an image and an ending, the longest image first."""
    name = caseless(name)
    cut = name.rfind(".")
    if cut > (start := name.rfind("/") + 1):
        yield name[:cut], name[cut + 1 :]
        for match in reversed(list(_BREAK.finditer(name, start + 1, cut))):
            yield name[: match.start()], name[match.end() :]


def _in_parallel_folders(names: list[str], images: Iterable[str]) -> Iterator[tuple[str, str]]:
    """`captions/7.txt` describes `images/7.jpg`."""

    def place(name: str) -> tuple[str, ...]:
        *folders, stem = caseless(_stem(name)).split("/")
        return (*(folder for folder in folders if folder not in IMAGE_WORDS and folder not in _TEXT_FOLDERS), stem)

    names = [name for name in names if _TEXT_FOLDERS.intersection(name.lower().split("/")[:-1])]
    by_place = defaultdict(list)
    for image in images if names else ():
        by_place[place(image)].append(image)
    for name in names:
        if suffix_of(name) in SIDECAR_SUFFIXES and len(owners := by_place[place(name)]) == 1:
            yield name, owners[0]


def _is_named(ending: str, names: set[str]) -> bool:
    return bool(names) and not names.isdisjoint((folded(ending), folded(_stem(ending))))


def _is_sidecar(ending: str, follows_whole_name: bool) -> bool:
    """`cat_caption.txt` and `cat.de.txt` describe `cat.jpg`; `cat_black.txt` and `cat.2.txt` have lost their own."""
    middle, _, suffix = ending.rpartition(".")
    if f".{suffix}" not in SIDECAR_SUFFIXES or not middle or follows_whole_name:
        return f".{suffix}" in SIDECAR_SUFFIXES
    parts = text_name(middle)
    if parts.stem or parts.lang:
        return "".join(parts.stem) in _SIDECAR_WORDS or (text_rank(parts) is not None and parts.stem != ("label",))
    return False


def _parts_of_others(images: Sequence[str], stems: dict[str, list[str]], *, is_tar: bool) -> dict[str, str]:
    """The masks, depth maps and the like, each with its ending."""
    keys = Counter(map(_key, images)) if is_tar else Counter()
    fields = Counter(_field(image) for image in images if is_tar and caseless(_key(image)) in stems)
    parts = {}
    for image in images:
        if is_tar and "." in (field := _field(image)) and keys[_key(image)] > 1:
            # A shard has the same fields for every key, whatever they are called.
            is_regular = fields[field] > 1 and field[0].isalpha() and caseless(_key(image)) in stems
            if is_regular or ANNOTATION_WORDS.intersection(words_of(_stem(field))):
                parts[image] = field
                continue
        *start, last = _BREAK.split(stem := caseless(_stem(image)))
        if start and last in ANNOTATION_WORDS and stem[: -len(last) - 1] in stems:
            parts[image] = last + suffix_of(image)
    return parts


def _for_chosen(chosen: list[str], parts: dict[str, str], sidecars: dict[str, list[str]]) -> dict[str, list[str]]:
    """An image that `source.image_column` names takes the sidecars of the one that it goes with."""
    by_key = {caseless(key): names for image, names in sidecars.items() for key in (_key(image), _stem(image)) if names}
    starts = {image: image[: -len(parts[image]) - 1] if image in parts else _key(image) for image in chosen}
    return {image: sidecars.get(image) or by_key.get(caseless(starts[image]), []) for image in chosen}

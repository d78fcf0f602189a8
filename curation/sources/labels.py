"""The class that a sub-folder's name gives to the images in it."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import unquote

from pairloom.curation.sources.column_names import ANNOTATION_WORDS, IMAGE_WORDS, words_of
from pairloom.curation.sources.guessing import hint_for
from pairloom.curation.sources.records import Record
from pairloom.curation.sources.splitting import SourceFile
from pairloom.curation.text.captions import Caption

LABELS = "folder names"
_CONTAINERS = IMAGE_WORDS | {"files", "data", "dataset", "jpgs", "jpegs", "png", "pngs", "bilder", "fotos"}
# Words that sort files without saying what they show: splits, batches, sizes, and steps of processing.
_SORTING = re.compile(
    r"train(ing)?|trainval|val(id(ation)?)?|test(ing)?|dev|eval|unlabell?ed|split|fold|set|subset|part|shard|batch|chunk"
    r"|raw|all|misc|other|new|old|folder|untitled|unsorted|dcim|camera|roll|screenshots|uploads?|downloads?|exports?"
    r"|in(put)?s?|out(put)?s?|results?|samples?|sources?|targets?|src|tmp|temp|cache|backup|copy|media|assets|static"
    r"|orig(inals?)?|resized|cropped|crops|padded|scaled|aligned|augmented|(pre)?processed|extracted|frames|previews?"
    r"|small|medium|large|full|size|high|low|hi|res|px|hr|lr|rgb|webp|reg|[a-z]"
)
# Alone among classes, these are classes too: beside `bus` and `tram`, `train` is a vehicle.
_ALSO_CLASSES = frozenset({"train", "camera", "mask", "masks", "normal", "small", "medium", "large"})
# Dates, cameras' folders, hashes, WordNet ids and saved pages.
_NO_WORDS = re.compile(r"[\W\d_]*|\d{3}[A-Z_\d]{5}|(?=.*\d)[\da-f-]{8,}|[\da-f]{2}|.*_files", re.IGNORECASE)
# A count of repeats, an index or a WordNet id: `10_red rose`, `001.Albatross`, `n02085620-Chihuahua`.
_NUMBERING = re.compile(r"^(?!\d{3}_[A-Z]{4}$)(\d+(_|\.(?!\d)| - )|n\d{8}[-_ ])\s*(?=[^\W\d])")
_CLASS_KEYS = ("label", "class", "category")


def folder_labels(images: Iterable[str]) -> dict[str, str]:
    """By folder, for images named by their relative paths: the innermost name that says what is shown."""
    folders = {posixpath.dirname(image) for image in images}
    neighbours = defaultdict(set)
    for folder in folders:
        while folder.strip("/"):
            folder, name = posixpath.split(folder)
            neighbours[folder].add(name)
    classes = {parent: _classes_among(names) for parent, names in neighbours.items()}
    labels = {}
    for folder in folders:
        parent = folder
        while parent.strip("/") and folder not in labels:
            parent, name = posixpath.split(parent)
            if label := classes[parent].get(name):
                labels[folder] = label
            elif ANNOTATION_WORDS.intersection(words_of(name)):
                break  # What is in `cats/masks` is no cat.
    return labels


def label_hint(labels: Iterable[str]) -> str | None:
    return hint_for([Caption(label) for label in sorted(set(labels))])


def add_label(record: Record, label: str | None, file: SourceFile, hint: str | None) -> None:
    if label and file.settings.folder_labels and not record.captions:
        record.captions.append(Caption(label, None, "label", hint))
        file.notes.add("folder_labels", label)


def _classes_among(names: set[str]) -> dict[str, str]:
    """The label of each of one folder's sub-folders that has one."""
    sorting = set(filter(_only_sorts, names))
    if len(names) > len(sorting) and all(name.lower() in _ALSO_CLASSES for name in sorting):
        sorting = set()
    # `cat_photos` beside `dog_photos` is a class. Alone, or beside `images`, `flickr_images` is only where they are.
    containers = {name for name in names - sorting if _CONTAINERS.intersection(words_of(name))}
    if len(containers) < 2 or any(_CONTAINERS.intersection(words_of(name)) for name in sorting):
        sorting |= containers
    return {name: _label(name) for name in names - sorting}


def _only_sorts(name: str) -> bool:
    key, is_partition, value = name.partition("=")
    if is_partition:
        return key.lower() not in _CLASS_KEYS or value.startswith("__") or bool(_NO_WORDS.fullmatch(value))
    words = (word for word in words_of(name) if not word.isdecimal())
    is_sorting = all(word in _CONTAINERS or word in ANNOTATION_WORDS or _SORTING.fullmatch(word) for word in words)
    return is_sorting or bool(_NO_WORDS.fullmatch(name) and not _NUMBERING.match(name))


def _label(name: str) -> str:
    return _NUMBERING.sub("", unquote(name.partition("=")[2]) or name).replace("_", " ").strip()

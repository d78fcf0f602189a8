"""The class that a sub-folder's name gives to the images in it."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable

from pairloom.curation.sources.records import Record
from pairloom.curation.sources.settings import SourceSettings
from pairloom.curation.text.captions import Caption

# Folders that sort files without saying what they show: splits, batches, dates, cameras, WordNet ids, saved pages.
_NOT_A_CLASS = re.compile(
    r"(images?|imgs?|photos?|pictures?|pics|files|data(set)?|raw|train(ing)?|val(id(ation)?)?|test(ing)?|dev|part"
    r"|shard|batch|chunk|dcim|jpe?gs?|pngs?|misc|new folder|thumb(nail)?s|uploads|downloads|originals?|n|[a-z])?"
    r"[\W\d_]*|\d{3}\w{5}|.*_files",
    re.IGNORECASE,
)


def folder_labels(images: Iterable[str]) -> dict[str, str]:
    """By folder, for images named by their relative paths: the innermost name that says what is shown."""
    folders = {posixpath.dirname(image) for image in images}
    neighbours = defaultdict(set)
    for folder in folders:
        neighbours[posixpath.dirname(folder)].add(posixpath.basename(folder))
    labels = {}
    for folder in folders:
        parent, name = posixpath.split(folder)
        # Beside `bus` and `tram`, and only there, `train` is a vehicle.
        others = neighbours[parent] - {name, ""} if name.lower() == "train" else ()
        if others and not any(map(_NOT_A_CLASS.fullmatch, others)):
            labels[folder] = name
        elif classes := [part for part in folder.split("/") if not _NOT_A_CLASS.fullmatch(part)]:
            labels[folder] = classes[-1].replace("_", " ")
    return labels


def add_label(record: Record, label: str | None, settings: SourceSettings) -> None:
    if label and settings.folder_labels and not record.captions:
        record.captions.append(Caption(label, None, "label"))

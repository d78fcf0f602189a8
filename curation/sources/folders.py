"""What a folder holds: tables, archives, pages, and the images that none of its tables describes."""

import logging
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.sources.columns import columns_of
from pairloom.curation.sources.files import IMAGE_SIGNATURE, SIGNATURE_BYTES, NotASource, is_note
from pairloom.curation.sources.kinds import KNOWN_KINDS, TABLE_KINDS, Planned, kind_by_name, planned, reader_of
from pairloom.curation.sources.labels import folder_labels
from pairloom.curation.sources.rows import image_paths, records
from pairloom.curation.sources.sidecars import sidecars_among
from pairloom.curation.sources.splitting import TYPICAL_IMAGES_IN_PAGE, SourceFile, rows_per_split, runs_of_names

_log = logging.getLogger(__name__)
# What marks a pairloom dataset, from the moment that its first job writes to it.
_IN_DATASET = re.compile(r"(.*/)?(versions/\d{6}\.json|staging/\w+/[0-9a-f]{24}\.\w+)")
_SAMPLE_ROWS = 20
_NAMES_SHOWN = 3


def planned_folder(folder: SourceFile) -> list[Planned]:
    names = _outside_datasets(folder.volume.files_under(folder.path))
    by_kind = defaultdict(list)
    for name in names:
        by_kind[kind_by_name(name) or _kind_without_suffix(folder, name)].append(name)
    images, pages = by_kind["images"], by_kind["pages"]

    plans: list[Planned] = []
    passed_over = []
    for kind in ("tars", "warc"):
        for name in by_kind[kind]:
            plans += planned(replace(_inside(folder, name), siblings=len(by_kind[kind]) - 1))
    listed = set(names)
    sidecars = {image: sidecars_among(listed, image) for image in images}
    loose = {posixpath.join(folder.path, image): image for image in images}
    labels = folder_labels(images)
    for name in _tables(by_kind, {sidecar for names in sidecars.values() for sidecar in names}):
        try:
            table, named, has_texts = _planned_table(_inside(folder, name), among_images=bool(images))
        except NotASource as error:
            passed_over.append(str(error))
        else:
            plans += table
            for path in named & loose.keys():
                # A table of sizes or splits must not cost an image its sidecar or its class.
                if has_texts or not (sidecars[loose[path]] or posixpath.dirname(loose[path]) in labels):
                    del loose[path]

    for run in runs_of_names(loose.values(), rows_per_split(len(loose), holds_images=True)):
        entries = [{"names": [name, *sidecars[name]], "label": labels.get(posixpath.dirname(name))} for name in run]
        plans.append(Planned("images", folder.path, len(run), entries))
    pages_per_split = rows_per_split(len(pages) * TYPICAL_IMAGES_IN_PAGE, holds_images=False) // 16
    for run in runs_of_names(pages, pages_per_split):
        plans.append(
            Planned("pages", folder.path, len(run) * TYPICAL_IMAGES_IN_PAGE, [{"names": [page]} for page in run])
        )

    if not plans:
        cause = passed_over[0] if passed_over else f"sources are {KNOWN_KINDS}"
        raise NotASource(f"the folder {folder.url} has nothing to read: {cause}")
    for message in passed_over[:_NAMES_SHOWN]:
        _log.warning("passed over: %s", message)
    if len(passed_over) > _NAMES_SHOWN:
        _log.warning("passed over %d more files in %s", len(passed_over) - _NAMES_SHOWN, folder.url)
    return plans


def _inside(folder: SourceFile, name: str) -> SourceFile:
    return replace(folder, path=posixpath.join(folder.path, name))


def _outside_datasets(names: list[str]) -> list[str]:
    """`curate . --out dataset` must not read its own output."""
    datasets = tuple({match[1] for name in names if (match := _IN_DATASET.fullmatch(name)) and match[1]})
    return [name for name in names if not name.startswith(datasets)]


def _kind_without_suffix(folder: SourceFile, name: str) -> str | None:
    """Downloads are often saved under names such as `8f3a` or `photo.php`."""
    path = posixpath.join(folder.path, name)
    try:
        folder.volume.size(path)
        with folder.volume.fs.open(path, cache_type="none") as file:
            return "images" if IMAGE_SIGNATURE.match(file.read(SIGNATURE_BYTES)) else None
    except (OSError, RowFailure):
        return None


def _tables(by_kind: dict[str | None, list[str]], sidecars: set[str]) -> Iterator[str]:
    # A table named after a tar is img2dataset's record of it; one named after an image annotates that image.
    taken = {posixpath.splitext(name)[0] for kind in ("tars", "images") for name in by_kind[kind]}
    for name in sorted(name for kind in TABLE_KINDS for name in by_kind[kind]):
        stem = posixpath.splitext(name)[0]
        if name not in sidecars and stem not in taken and not is_note(name):
            yield name


def _planned_table(file: SourceFile, *, among_images: bool) -> tuple[list[Planned], set[str], bool]:
    """The splits of a table in a folder, the image files that it names, and whether it has a text column."""
    plans = list(planned(file))
    if not plans or plans[0].kind not in TABLE_KINDS:
        return plans, set(), False
    reader = reader_of(plans[0].kind)
    sample = list(islice(reader.rows(file, plans[0].address), _SAMPLE_ROWS))
    paths = list(image_paths(sample, file))
    if paths and all(kind_by_name(path) not in (None, "images") for path in paths):
        raise NotASource(f"{file.url} lists files that are not images")
    if not among_images:
        return plans, set(), False
    if not any(record.image for record in records(sample, file)) and any(r.url for r in records(sample, file)):
        raise NotASource(f"{file.url} lists URLs in a folder of images; name it as a source to have them fetched")
    has_texts = any(columns_of(tuple(cells), file.settings).texts for _, cells in sample if isinstance(cells, dict))
    named = {path for plan in plans for path in image_paths(reader.rows(file, plan.address), file)} if paths else set()
    return plans, named, has_texts

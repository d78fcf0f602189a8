"""What a folder holds: tables, archives, pages, and the images that none of its tables describes."""

import posixpath
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from pairloom.curation.core.errors import PairloomError, RowFailure
from pairloom.curation.sources.clutter import is_in_job_folder, is_leftover, is_note, sort_of
from pairloom.curation.sources.files import IMAGE_SUFFIXES, Listing, NotASource, suffix_of
from pairloom.curation.sources.guessing import NoImageColumn
from pairloom.curation.sources.images import sidecar_language
from pairloom.curation.sources.kinds import (
    KNOWN_KINDS,
    TABLE_KINDS,
    Planned,
    kind_by_content,
    kind_by_name,
    planned,
    reader_of,
)
from pairloom.curation.sources.labels import LABELS, folder_labels, label_hint
from pairloom.curation.sources.notes import Notes
from pairloom.curation.sources.pairing import SIDECAR_SUFFIXES, paired
from pairloom.curation.sources.rows import image_paths, records
from pairloom.curation.sources.sidecars import SIDECARS
from pairloom.curation.sources.splitting import (
    QUICK_ROWS,
    TYPICAL_IMAGES_IN_PAGE,
    Guesses,
    SourceFile,
    rows_per_split,
    runs_of_names,
)
from pairloom.curation.sources.table_logs import (
    DELTA,
    delta_files,
    is_delta_table,
    logged_tables,
    refusal,
    require_outside_tables,
)
from pairloom.curation.sources.unpacking import DAMAGE, PACKED_SUFFIX, unpacked

# What marks a pairloom dataset, from the moment that its first job writes to it.
_IN_DATASET = re.compile(r"(.*/)?(versions/\d{6}\.json|staging/\w+/[0-9a-f]{24}\.\w+)")
_SAMPLE_ROWS = 20
_SIGNATURE_BYTES = 512
# For a quick look: the files that are listed, and the tables or archives that are opened.
_QUICK_FILES, _QUICK_OPENED = 2000, 8


class _UnfetchedList(NotASource):
    pass


def planned_folder(folder: SourceFile) -> list[Planned]:
    return _FolderPlan(folder).plans()


class _FolderPlan:
    def __init__(self, folder: SourceFile) -> None:
        self._folder, self._is_quick = folder, folder.survey.is_quick
        self._listing = folder.volume.listing(folder.path, _QUICK_FILES if self._is_quick else None)
        folder.survey.is_whole &= self._listing.is_whole
        self._unused: set[str] = set()
        self._causes: list[str] = []
        # Folders whose files a table names in a column that is not its image column.
        self._side_folders: set[str] = set()

    def plans(self) -> list[Planned]:
        folder, (names, clutter, _) = self._folder, _outside_datasets(self._listing)
        plans, names, clutter = self._logged_tables(names, clutter)
        if self._is_quick and len(names) > _QUICK_FILES:
            names, folder.survey.is_whole = _first_names(names), False
        self._unused = {*names, *clutter}
        by_kind = defaultdict(list)
        for name in names:
            by_kind[None if is_leftover(name) else kind_by_name(name) or self._kind_without_suffix(name)].append(name)
        if by_kind["parquet"]:
            require_outside_tables(folder.volume, folder.path)
        for kind in ("tars", "warc"):
            for name in self._opened(by_kind[kind]):
                plans += planned(replace(self._inside(name), siblings=len(by_kind[kind]) - 1))
                self._unused.remove(name)
        plans += self._tables_and_images(names, by_kind)
        plans += self._pages(by_kind["pages"])
        if not plans:
            cause = self._causes[0] if self._causes else f"sources are {KNOWN_KINDS}"
            raise NotASource(f"the folder {folder.url} has nothing to read: {cause}")
        for name in sorted(self._unused):
            folder.notes.add("unused_files", sort_of(name))
        return plans

    def _logged_tables(self, names: list[str], clutter: list[str]) -> tuple[list[Planned], list[str], list[str]]:
        """The splits of the Delta tables, and the files that are left."""
        folder, plans = self._folder, []
        tables = logged_tables([*clutter, *(name for name in names if suffix_of(name) not in IMAGE_SUFFIXES)])
        # A quick look may not have come as far as the log.
        if is_delta_table(folder.volume, folder.path):
            tables[""] = DELTA
        for start, kind in tables.items():
            table = self._inside(start.rstrip("/"))
            if kind != DELTA:
                raise refusal(table.url, kind)
            current = delta_files(folder.volume, table.path)
            for path in self._opened(list(current)):
                plans += planned(replace(table, path=path, guesses=Guesses(constants=current[path])))
            parts = {name for name in names if name.startswith(start) and kind_by_name(name) == "parquet"}
            outdated = sum(self._inside(name).path not in current for name in parts)
            folder.notes.add("unused_files", "outdated parts of a Delta table", outdated)
            names = [name for name in names if name not in parts]
            clutter = [name for name in clutter if not name.startswith(f"{start}_delta_log/")]
        return plans, names, clutter

    def _tables_and_images(self, names: list[str], by_kind: dict[str | None, list[str]]) -> list[Planned]:
        folder, images = self._folder, by_kind["images"]
        others = sorted(set(names).difference(images))
        sidecars, endings = paired(images, others, folder.settings, is_tar=False)
        folder.survey.names |= dict.fromkeys(endings)
        labels = folder_labels(sidecars)
        loose = {posixpath.join(folder.path, image): image for image in sidecars}
        listed = {posixpath.join(folder.path, image): image for image in images}
        plans: list[Planned] = []
        tables = self._tables(by_kind, {sidecar for own in sidecars.values() for sidecar in own})
        for name in self._opened(tables):
            table, named, has_texts = self._table(name, listed, _may_look_outside(name, tables, images))
            plans += table
            if (
                self._is_quick
                and named
                and (len(tables) > _QUICK_OPENED or sum(plan.rows for plan in table) >= QUICK_ROWS)
            ):
                # The rows that a quick look does not reach are likely to name the other images.
                named = set(listed)
            self._unused -= {listed[path] for path in named & listed.keys()}
            for path in named & loose.keys():
                # A table of sizes or splits must not cost an image its sidecar or its class.
                if has_texts or not (sidecars[loose[path]] or posixpath.dirname(loose[path]) in labels):
                    del loose[path]
        labels = {name: labels[name] for name in labels.keys() - self._side_folders if folder.settings.folder_labels}
        entries = {
            name: {"names": [name, *sidecars[name]], "label": labels.get(posixpath.dirname(name))}
            for name in loose.values()
        }
        self._unused.difference_update(entries, *(sidecars[name] for name in entries))
        hints = {SIDECARS: sidecar_language(folder, list(entries.values())), LABELS: label_hint(labels.values())}
        guesses = Guesses(hints={name: hint for name, hint in hints.items() if hint and entries})
        for run in runs_of_names(entries, rows_per_split(len(entries), holds_images=True)):
            plans.append(Planned("images", folder.path, len(run), [entries[name] for name in run], guesses))
        return plans

    def _tables(self, by_kind: dict[str | None, list[str]], sidecars: set[str]) -> list[str]:
        # A table named after a tar is img2dataset's record of it; one named after an image annotates that image.
        taken = {posixpath.splitext(name)[0] for kind in ("tars", "images") for name in by_kind[kind]}
        names = sorted(name for kind in TABLE_KINDS for name in by_kind[kind] if name not in sidecars)
        return [
            name
            for name in names
            if not (posixpath.splitext(name)[0] in taken or is_note(name) or is_in_job_folder(name))
        ]

    def _table(self, name: str, images: dict[str, str], may_look_outside: bool) -> tuple[list[Planned], set[str], bool]:
        """The splits of a table, the image files that it names, and whether it has a text column."""
        guesses = Guesses(is_in_folder=True, image_root=self._folder.path if may_look_outside else None)
        file = replace(self._inside(name), guesses=guesses, notes=Notes())
        try:
            plans = planned(file)
            if plans and plans[0].kind == "pages":
                raise NotASource(f"{file.url} is a web page without a suffix, as a failed download leaves one")
            is_table = bool(plans) and plans[0].kind in TABLE_KINDS
            named, has_texts = self._named_images(plans, file, images) if is_table else (set(), False)
        except NotASource as error:
            self._causes.append(str(error))
            file.survey.tables.pop(file.path, None)
            if isinstance(error, _UnfetchedList):
                self._folder.notes.add("unfetched_lists", file.name)
            elif isinstance(error, NoImageColumn) and suffix_of(name) not in ("", *SIDECAR_SUFFIXES):
                self._folder.notes.add("tables_without_images", file.name)
            return [], set(), False
        self._folder.notes.update(file.notes.as_json())
        self._unused.remove(name)
        return plans, named, has_texts

    def _named_images(self, plans: list[Planned], file: SourceFile, images: dict[str, str]) -> tuple[set[str], bool]:
        reader, file = reader_of(plans[0].kind), replace(file, guesses=plans[0].guesses, notes=Notes())

        def is_there(path: str) -> bool:
            return path in images or bool(file.volume.stamp(path))

        sample = list(islice(reader.rows(file, plans[0].address), _SAMPLE_ROWS))
        paths = list(image_paths(sample, file, is_there))
        if paths and all(kind_by_name(path) not in (None, "images") for path in paths):
            raise NotASource(f"{file.url} lists files that are not images")
        if not images:
            return set(), False
        first = list(records(sample, file))
        is_list = not any(record.image for record in first) and any(record.url for record in first)
        if is_list and not (file.settings.url_column or file.settings.image_column):
            raise _UnfetchedList(
                f"{file.url} lists URLs in a folder of images; name it as a source to have them fetched"
            )
        columns, start = file.columns(file.survey.tables[file.path]), posixpath.dirname(file.path)
        for cells in (cells for _, cells in sample if isinstance(cells, dict)):
            mentioned = (
                posixpath.join(start, cell) for name in columns.extra if isinstance(cell := cells.get(name), str)
            )
            self._side_folders |= {posixpath.dirname(images[path]) for path in mentioned if path in images}
        rows = (row for plan in plans for row in reader.rows(file, plan.address))
        return set(image_paths(rows, file, is_there) if paths else ()), bool(columns.text_names)

    def _pages(self, pages: list[str]) -> list[Planned]:
        self._unused -= set(pages)
        pages_per_split = rows_per_split(len(pages) * TYPICAL_IMAGES_IN_PAGE, holds_images=False) // 16
        return [
            Planned(
                "pages",
                self._folder.path,
                len(run) * TYPICAL_IMAGES_IN_PAGE,
                [{"names": [page]} for page in run],
                Guesses(),
            )
            for run in runs_of_names(pages, pages_per_split)
        ]

    def _opened(self, names: list[str]) -> list[str]:
        if not self._is_quick or len(names) <= _QUICK_OPENED:
            return names
        self._folder.survey.is_whole = False
        # A `.txt` file is more often a stray sidecar than a table.
        names = sorted(names, key=lambda name: suffix_of(name) in SIDECAR_SUFFIXES)
        self._unused -= set(names[_QUICK_OPENED:])
        return names[:_QUICK_OPENED]

    def _inside(self, name: str) -> SourceFile:
        return replace(self._folder, path=posixpath.join(self._folder.path, name) if name else self._folder.path)

    def _kind_without_suffix(self, name: str) -> str | None:
        """Downloads are often saved under names such as `8f3a` or `photo.php`, and tables as `part-0`."""
        file = self._inside(name)
        with suppress(OSError, RowFailure, PairloomError, *DAMAGE):
            file.volume.size(file.path)
            with file.volume.fs.open(file.path, cache_type="none") as stream:
                head = unpacked(stream).read(_SIGNATURE_BYTES)
            is_text = head and b"\0" not in head and sort_of(PACKED_SUFFIX.sub("", name)) == "no suffix"
            return kind_by_content(head) or ("delimited" if is_text else None)
        return None


def _outside_datasets(listing: Listing) -> Listing:
    """`curate . --out dataset` must not read its own output, nor count it: the count would change with each run."""
    datasets = tuple({match[1] for name in listing.names if (match := _IN_DATASET.fullmatch(name)) and match[1]})
    names, clutter = ([name for name in names if not name.startswith(datasets)] for names in listing[:2])
    return Listing(names, clutter, listing.is_whole)


def _first_names(names: list[str]) -> list[str]:
    """And the tables among the rest, which may well describe the first images."""
    first, rest = names[:_QUICK_FILES], names[_QUICK_FILES:]
    others = [name for name in rest if not name.endswith((".jpg", ".jpeg", ".png", ".webp"))]
    if len(others) > _QUICK_OPENED:
        others = [name for name in others if not name.endswith(SIDECAR_SUFFIXES)]
    return first + others[:_QUICK_OPENED]


def _may_look_outside(table: str, tables: list[str], images: list[str]) -> bool:
    """Whether a table's images may be in any part of the source, as they are when all tables are kept apart."""
    if "/" not in table or len(tables) > _SAMPLE_ROWS:
        return False
    starts = tuple({posixpath.join(posixpath.dirname(name), "") for name in tables} - {""})
    return not any(image.startswith(starts) for image in images)

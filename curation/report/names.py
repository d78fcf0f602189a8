"""The one look-up behind `explain`, `takedown` and `review`: which rows of a table a user's name stands for."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.credentials import url_spellings, without_password
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.fetching import spellings
from pairloom.curation.fetching.spellings import URL_COLUMNS
from pairloom.curation.fetching.urls import host_or_nothing

NAMING_COLUMNS = [*URL_COLUMNS, "source", "id", "key", "sample", "sha256"]
MAX_LISTED = 20
_IN_MESSAGE = 3

Spellings = Mapping[str, Sequence[str]]


class UnclearName(PairloomError):
    """A name that fits several images, or only nearly fits one."""

    def __init__(self, message: str, kind: str, choices: Mapping[str, Sequence[str]]) -> None:
        """`choices` has, for each name, what the user could write instead. `kind` is their field in `--json`."""
        listed = [choice for its in choices.values() for choice in its]
        more = ", and others" * (len(listed) > _IN_MESSAGE)
        super().__init__(f"{message}: {', '.join(listed[:_IN_MESSAGE])}{more}")
        self.kind, self.choices = kind, choices


class Answer(NamedTuple):
    rows: pa.Table
    near_misses: list[str]
    """Addresses that differ from the name in a way that may or may not mean another image."""


def is_url(name: str) -> bool:
    return bool(host_or_nothing(name.strip()))


def spellings_of(name: str) -> list[str]:
    """Made where the user typed the name, because a worker has another current folder."""
    return sorted({name, name.strip(), *url_spellings(name.strip()), os.path.abspath(name), os.path.realpath(name)})


def answers(table: pa.Table, names: Spellings, *, by_ending: bool) -> dict[str, Answer]:
    """Search with `by_ending`, which finds a bare file name, only for the names that fit no row without it."""
    columns = [column for column in NAMING_COLUMNS if column in table.column_names]
    values = {name: set() if by_ending else set(its) for name, its in names.items()}
    near: dict[str, set[str]] = {name: set() for name in names}
    wanted = [name for name in names if is_url(name) != by_ending]
    for name, address, fits in (_endings if by_ending else _addresses)(table, wanted) if wanted else ():
        (values if fits else near)[name].add(address)

    def having(rows: pa.Table, these: set[str]) -> pa.Table:
        listed = pa.array(these, pa.string())
        return rows.filter(reduce(pc.or_, (pc.is_in(rows[column], listed) for column in columns)))

    every = set[str]().union(*values.values())
    table = having(table, every) if every and columns else table.slice(0, 0)
    found = {name: Answer(having(table, values[name]) if table else table, first_few(near[name])) for name in names}
    return {name: answer for name, answer in found.items() if answer.rows or answer.near_misses}


def columns_for(name: str, *, by_ending: bool) -> list[str]:
    """Hashes are most of what there is to read, and no URL is one."""
    return ["origin"] if by_ending else NAMING_COLUMNS[:4] if is_url(name) else NAMING_COLUMNS


def first_few(addresses: set[str]) -> list[str]:
    return sorted(set(map(without_password, sorted(addresses)[:MAX_LISTED])))


def images_in(rows: pa.Table) -> dict[str, str]:
    """The distinct images of these rows, each with its origin. Merged copies are one image."""
    present = [rows[column] for column in ("sample", "key", "origin") if column in rows.column_names]
    identities = pc.coalesce(*present).to_pylist()
    origins = rows["origin"].to_pylist() if "origin" in rows.column_names else identities
    return dict(zip(identities, origins, strict=True))


def several_images(name: str, images: Mapping[str, str], consequence: str) -> UnclearName:
    by_origin = len(set(images.values()) - {name}) == len(images)
    candidates = first_few(set(images.values() if by_origin else images))
    message = f"{name} stands for {len(images):,} images, so {consequence}. Name one of them"
    return UnclearName(message, "candidates", {name: candidates})


def _addresses(table: pa.Table, urls: Sequence[str]) -> Iterator[tuple[str, str, bool]]:
    """For each address with the site and path of one of the URLs: that URL, the address, and whether they are one."""
    paths = spellings.url_paths(pa.array([url.strip() for url in urls], pa.string()))
    wanted: dict[tuple[str | None, str], dict[str, set[str]]] = {}
    for url, path in zip(urls, paths.to_pylist(), strict=True):
        wanted.setdefault((spellings.site_of(spellings.normal_url(url)), path), {})[url] = spellings.normal_forms(url)
    for column in set(URL_COLUMNS) & set(table.column_names):
        for address, path in spellings.with_paths_in(table[column], paths):
            forms = spellings.normal_forms(address)
            for url, its_forms in wanted.get((spellings.site_of(min(forms)), path), {}).items():
                yield url, address, not forms.isdisjoint(its_forms)


def _endings(table: pa.Table, names: Sequence[str]) -> Iterator[tuple[str, str, bool]]:
    """The same for the origins that end in one of the names, or nearly so."""
    if "origin" not in table.column_names:
        return
    endings = spellings.loose_paths(pa.array([name.strip() for name in names], pa.string()))
    files, wanted = spellings.last_pieces(endings), dict[str, dict[str, str]]()
    for name, ending, file in zip(names, endings.to_pylist(), files.to_pylist(), strict=True):
        wanted.setdefault(file, {})[name] = ending
    origins = spellings.likely_to_have(table["origin"], files)
    paths = spellings.loose_paths(origins)
    found = pc.is_in(its_files := spellings.last_pieces(paths), files)
    for origin, path, file in zip(*(at.filter(found).to_pylist() for at in (origins, paths, its_files)), strict=True):
        for name, ending in wanted[file].items():
            if (fits := origin.endswith(f"/{name.strip()}")) or f"/{path}".endswith(f"/{ending}"):
                yield name, origin, fits

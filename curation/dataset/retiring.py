"""Retires the packs whose images are published, so that each image is stored once.

Workers draft a pack's forwarding table, and write its remainder, while they publish. Nothing reads a draft. Once the
manifest is there, `retire` installs the drafts and deletes the packs. Whoever deletes a shard calls `redirect` first.
Every file is written before the one that it replaces is deleted, so a crash can only leave a copy too many.
"""

import errno
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import PurePosixPath
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.blobs import digest, parquet_bytes
from pairloom.curation.core.errors import PairloomError, StoreUnavailable
from pairloom.curation.core.progress import say
from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import look_up, run_starts, with_columns
from pairloom.curation.core.uploads import Upload
from pairloom.curation.dataset import garbage, packs
from pairloom.curation.dataset.forwarding import (
    FORWARDING,
    REMAINDERS,
    files_in,
    files_of,
    forwarded,
    forwarding_path,
    is_remainder,
    read_forwarding,
)
from pairloom.curation.dataset.manifest import Manifest
from pairloom.curation.dataset.schemas import conformed
from pairloom.curation.dataset.shards import READ_BYTES, slices_of

DRAFTS = "staging/retiring"
ADDRESSED = ["key", "pack", "offset", "length"]
PLACED = ["sample", "shard", "offset", "length", "home"]
_ATTEMPTS = 3


def moves_of(pairs: pa.Table, samples: pa.Table) -> pa.Table:
    """FORWARDING rows for every staged copy of these samples."""
    pairs = pairs.filter(pc.invert(pc.match_substring(pairs["pack"], "/")))
    found = look_up(pairs["key"], samples, "sample")
    moves = with_columns(pairs, file=found["shard"], start=found["offset"], home=found["home"])
    return conformed(moves.filter(pc.equal(pairs["length"], found["length"])), FORWARDING)


def draft(store: Store, pack: str, moves: pa.Table) -> None:
    """Writes the table that the pack will have if the shards of these moves are published."""
    moves = moves.sort_by([("offset", "ascending"), ("file", "ascending")])
    moves = moves.take(run_starts(moves["offset"]))
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            if (pieces := _present_pieces(store, pack)) and not (moved := _moved(pieces, moves)).equals(pieces):
                store.put_table(DRAFTS, _with_remainder(store, moved, moved["key"].is_null()))
            return
        except FileNotFoundError:
            # Another job has retired the pack meanwhile.
            if not attempts_left:
                raise


def _present_pieces(store: Store, pack: str) -> pa.Table | None:
    is_whole, pieces = store.exists(path := packs.pack_path(pack)), read_forwarding(store, pack)
    # A source that is read again makes the same pack again.
    if not is_whole or (pieces and all(map(store.exists, files_in(pieces)))):
        return pieces
    whole = {"pack": pack, "offset": 0, "length": store.fs.size(store.path(path)), "file": path, "start": 0}
    return pa.Table.from_pylist([whole], FORWARDING)


def _moved(pieces: pa.Table, moves: pa.Table) -> pa.Table:
    bounds = [table["offset"].to_numpy() + table["length"].to_numpy() for table in (pieces, moves)]
    cuts = np.unique(np.concatenate([pieces["offset"].to_numpy(), moves["offset"].to_numpy(), *bounds]))
    offsets, lengths = cuts[:-1], np.diff(cuts)
    files, starts = forwarded(pieces, offsets, lengths)
    named = look_up(column := pa.chunked_array([offsets]), pieces, "offset")
    rest = with_columns(
        named, pack=pa.repeat(moves["pack"][0], len(offsets)), offset=column, length=pa.array(lengths), file=files
    )
    rest = with_columns(rest, start=pa.array(starts)).filter(~np.isin(offsets, moves["offset"].to_numpy()))
    return pa.concat_tables([rest, moves]).sort_by("offset")


def _with_remainder(store: Store, pieces: pa.Table, chosen: pa.ChunkedArray) -> pa.Table:
    """Copies the chosen pieces into one file, unless they are in it already."""
    chosen = pc.and_(chosen, pieces["file"].is_valid())
    if not (own := pieces.filter(chosen)):
        return pieces
    # Not named by its content, because a takedown blanks out parts of it.
    name = f"{REMAINDERS}/{digest(own.select(['pack', 'offset', 'length']).to_pydict())}.pack"
    if files_in(own) != {name}:
        with Upload(store, read_soon=False) as upload:
            for batch in slices_of(_in_spans(own), 0, READ_BYTES):
                upload.write(b"".join(store.read_ranges(list(zip(*batch.to_pydict().values(), strict=True)))))
            upload.commit(name)
    lengths = np.where(chosen.to_numpy(), pieces["length"].to_numpy(), 0)
    emptied = {column: pc.if_else(chosen, None, pieces[column]) for column in ("key", "home")}
    starts = pc.if_else(chosen, lengths.cumsum() - lengths, pieces["start"])
    return with_columns(pieces, file=pc.if_else(chosen, name, pieces["file"]), start=starts, **emptied)


def _in_spans(pieces: pa.Table) -> pa.Table:
    """A piece can be most of a pack."""
    return pa.Table.from_pylist(
        [
            {"file": piece["file"], "start": piece["start"] + at, "length": min(READ_BYTES, piece["length"] - at)}
            for piece in pieces.to_pylist()
            for at in range(0, piece["length"], READ_BYTES)
        ]
    )


class _Candidate(NamedTuple):
    path: str
    pack: str
    files: set[str]
    remaining_bytes: int


def retire(store: Store, manifests: Sequence[Manifest]) -> None:
    """Installs the drafts whose shards these versions hold, whoever wrote them. The caller holds the exclusive lock."""
    drafts: dict[str, list[_Candidate]] = defaultdict(list)
    for name in garbage.own_files(store, packs.FOLDER):
        drafts[PurePosixPath(name).stem] = []
    for candidate in store.for_each(partial(_candidate, store), list(garbage.own_files(store, DRAFTS))):
        if candidate:
            drafts[candidate.pack].append(candidate)
    published = {part.shard.path for manifest in manifests for part in manifest.parts if part.shard}
    with unless_disk_is_full("Some images stay in staging as well"):
        store.for_each(lambda pack: _retire_pack(store, pack, drafts[pack], published), list(drafts))


def _candidate(store: Store, path: str) -> _Candidate | None:
    try:
        pieces = store.read_table(path, ["pack", "length", "file"])
        remaining = pieces["length"].filter(pc.starts_with(pieces["file"], REMAINDERS))
        return _Candidate(path, pieces["pack"][0].as_py(), files_in(pieces), pc.sum(remaining, min_count=0).as_py())
    except StoreUnavailable:
        raise
    except (FileNotFoundError, PairloomError, LookupError):
        # No pack is deleted on the word of a damaged table.
        return None


def _retire_pack(store: Store, pack: str, drafts: Sequence[_Candidate], published: Collection[str]) -> None:
    installed = _candidate(store, forwarding_path(pack))
    known = installed.files if installed else set()
    # The others are of jobs that have not published yet, or never will.
    ready = [at for at in drafts if all(file in published or file in known or is_remainder(file) for file in at.files)]
    candidates = [*ready, *filter(None, [installed])]
    if not (whole := [at for at in candidates if all(map(store.exists, at.files))]):
        return
    best = min(whole, key=lambda at: at.remaining_bytes)
    if best is not installed:
        store.write(forwarding_path(pack), store.read(best.path))
    replaced = {file for at in candidates for file in at.files - best.files if is_remainder(file)}
    store.remove_files([packs.pack_path(pack), *replaced, *(at.path for at in ready)])


class Survivors(NamedTuple):
    """What some versions hold."""

    shards: Mapping[str, bool]
    tables: Mapping[str, Sequence[str]]
    """By segment, the tables of samples that have it, the newest first."""

    @classmethod
    def of(cls, manifests: Sequence[Manifest]) -> Self:
        parts = [part for manifest in reversed(manifests) for part in manifest.parts]
        tables: dict[str, list[str]] = defaultdict(list)
        for part in parts:
            for segment in part.segments:
                if part.samples and part.samples.path not in tables[segment]:
                    tables[segment].append(part.samples.path)
        return cls({part.shard.path: True for part in parts if part.shard}, dict(tables))

    def leaving(self, files: Collection[str]) -> list[str]:
        """Those of a forwarding table's files that are shards of none of the versions."""
        return sorted(file for file in files if not (is_remainder(file) or file in self.shards))


class Redirected(NamedTuple):
    remainders: list[str]
    rescued_bytes: int


def redirect(
    store: Store, pack: str, survivors: Survivors, removed: Sequence[str] = (), *, dry_run: bool = False
) -> Redirected:
    """Leads a retired pack away from the shards that are about to go. The caller holds the exclusive lock.

    An image that no other shard has goes back into the remainder, unless its key is `removed`.
    """
    files = files_of(store, pack)
    remainders = sorted(filter(is_remainder, files))
    if not (leaving := survivors.leaving(files)):
        return Redirected(remainders, 0)
    pieces: pa.Table = read_forwarding(store, pack)

    def is_leaving() -> pa.ChunkedArray:
        return pc.is_in(pieces["file"], pa.array(leaving))

    homes = pieces["home"].filter(is_leaving()).unique().to_pylist()
    for path in dict.fromkeys(path for home in homes for path in survivors.tables.get(home, ())):
        found = look_up(pc.if_else(is_leaving(), pieces["key"], None), store.read_table(path, PLACED), "sample")
        file, start = pc.coalesce(found["shard"], pieces["file"]), pc.coalesce(found["offset"], pieces["start"])
        pieces = with_columns(pieces, file=file, start=start)
    gone = pc.and_(is_leaving(), pc.is_in(pieces["key"], pa.array(removed, pa.string())))
    pieces = with_columns(pieces, **{name: pc.if_else(gone, None, pieces[name]) for name in ("file", "key", "home")})
    rescued = pc.and_(is_leaving(), _is_there(store, pieces, leaving))
    rescued_bytes = pc.sum(pieces["length"].filter(rescued), min_count=0).as_py()
    if dry_run:
        return Redirected(remainders, rescued_bytes)
    if rescued_bytes:
        pieces = _with_remainder(store, pieces, pc.or_(rescued, _is_there(store, pieces, remainders)))
    store.write(forwarding_path(pack), parquet_bytes(pieces))
    store.remove_files(sorted(set(remainders) - files_in(pieces)))
    return Redirected(sorted(filter(is_remainder, files_in(pieces))), rescued_bytes)


def _is_there(store: Store, pieces: pa.Table, files: Sequence[str]) -> pa.ChunkedArray:
    """The pieces in these files. One that is missing or cut off stays a cache miss for whoever reads it."""
    sizes = pa.array([store.fs.size(store.path(file)) if store.exists(file) else 0 for file in files], pa.int64())
    size = sizes.take(pc.index_in(pieces["file"], pa.array(files, pa.string())))
    return pc.less_equal(pc.add(pieces["start"], pieces["length"]), size).fill_null(False)


@contextmanager
def unless_disk_is_full(consequence: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        say(f"{consequence}, because the disk is full. Free some space and run the command again.")

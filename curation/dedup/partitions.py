"""The rows that travel to a partition of a large index, and the search that they meet in there."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from pairloom.curation.core.tables import with_columns
from pairloom.curation.dedup.cells import Layout, visits_of
from pairloom.curation.dedup.descriptor import CODE_BYTES
from pairloom.curation.dedup.entries import binary_column, byte_matrix, candidates_table, query_numbers
from pairloom.curation.dedup.index import RADII, Members, Neighbours, Scan, nearest_distinct, screened, worth_verifying

# Codes that share a cell are alike in their first bits by chance, so the half that follows tells copies better.
IN_CELLS = Scan(start=32, stop=160, radius=400, shortlist=2, band=128)
SCANNED_BYTES = IN_CELLS.stop - IN_CELLS.start
# Of the scanned bytes, the first quarter is compared eight times as fast, and rules out 99 in 100 unrelated pairs.
SCREEN = Scan(start=0, stop=32, radius=95, shortlist=0, band=IN_CELLS.band)
MEMBER_COLUMNS = ["key", "home", "rank", "scanned"]
_PAIRS_IN_MEMORY = 2**21


def routed(layout: Layout, axes: str, entries: pa.Table, *, asking: bool) -> Iterator[tuple[int, pa.Table]]:
    """Each partition's rows, with masks of the cells that they are members of and, if `asking`, that they probe."""
    visits = visits_of(layout, axes, byte_matrix(entries["code"]))
    entries = entries.select(MEMBER_COLUMNS).combine_chunks()
    wanted = np.arange(len(visits.code)) if asking else np.flatnonzero(visits.memberships.any(axis=1))
    wanted = wanted[np.argsort(visits.partition[wanted], kind="stable")]
    partitions, starts = np.unique(visits.partition[wanted], return_index=True)
    for partition, rows in zip(partitions.tolist(), np.split(wanted, starts[1:]), strict=False):
        table = with_columns(entries.take(visits.code[rows]), memberships=binary_column(visits.memberships[rows]))
        yield partition, with_columns(table, probes=binary_column(visits.probes[rows])) if asking else table


def probed_cells(rows: pa.Table) -> np.ndarray:
    return np.flatnonzero(np.unpackbits(np.bitwise_or.reduce(byte_matrix(rows["probes"]))))


def by_cell(rows: pa.Table) -> pa.Table:
    """Routed members with one row for each `cell` that they are in."""
    row, cell = np.nonzero(np.unpackbits(byte_matrix(rows["memberships"]), axis=1))
    return with_columns(rows.select(MEMBER_COLUMNS).take(row), cell=pa.array(cell, pa.int16()))


def search_partition(rows: pa.Table, stored: pa.Table) -> pa.Table:
    """The routed rows' nearest members, among themselves and among the stored rows, which are `by_cell`."""
    scanned, stored_scanned = byte_matrix(rows["scanned"]), byte_matrix(stored["scanned"])
    ranks, stored_cells = np.r_[rows["rank"].to_numpy(), stored["rank"].to_numpy()], stored["cell"].to_numpy()
    probes, memberships = (byte_matrix(rows[name]).T.copy() for name in ("probes", "memberships"))

    def pieces() -> Iterator[Neighbours]:
        for cell in probed_cells(rows).tolist():
            visitors, new = (np.flatnonzero(at[cell // 8] & (0x80 >> cell % 8) != 0) for at in (probes, memberships))
            old = np.flatnonzero(stored_cells == cell)
            its_rows = np.concatenate([new, len(rows) + old])
            its_members = Members(IN_CELLS, np.concatenate([scanned[new], stored_scanned[old]]), ranks[its_rows])
            for pairs in its_members.within_radius(SCREEN, scanned[visitors], ranks[visitors]):
                yield Neighbours(visitors[pairs.query], its_rows[pairs.member], pairs.distance)

    return _nearest(rows, stored, pieces(), IN_CELLS.shortlist)


def search_list(rows: pa.Table, stored: pa.Table, *, among_rows: bool) -> pa.Table:
    """The rows' nearest among all stored rows, which rank ahead of them, and perhaps among themselves."""
    scanned, ranks = byte_matrix(rows["scanned"]), rows["rank"].to_numpy()

    def pieces() -> Iterator[Neighbours]:
        if among_rows:
            yield from Members(IN_CELLS, scanned, ranks).within_radius(SCREEN, scanned, ranks)
        first = len(rows)
        for chunk in stored["scanned"].chunks:
            for pairs in screened(SCREEN, IN_CELLS.radius, scanned, byte_matrix(pa.chunked_array([chunk]))):
                yield pairs._replace(member=first + pairs.member)
            first += len(chunk)

    return _nearest(rows, stored, pieces(), len(RADII))


def _nearest(rows: pa.Table, stored: pa.Table, pieces: Iterable[Neighbours], most: int) -> pa.Table:
    """The pieces number the stored rows after the others."""
    members = pa.concat_tables(table.select(["key", "home", "rank"]) for table in (rows, stored))
    ranks = members["rank"].to_numpy()

    def nearest(found: list[Neighbours]) -> Neighbours:
        pairs = Neighbours.joined(found)
        return pairs.where(nearest_distinct(pairs.query, pairs.distance, ranks[pairs.member], most))

    found, waiting = list[Neighbours](), 0
    for piece in pieces:
        found.append(piece)
        if (waiting := waiting + len(piece.query)) > _PAIRS_IN_MEMORY:
            found, waiting = [nearest(found)], 0
    pairs = nearest(found)
    # As if whole codes had been compared.
    return candidates_table(rows, members, pairs._replace(distance=pairs.distance * CODE_BYTES // SCANNED_BYTES))


def best_candidates(candidates: pa.Table) -> pa.Table:
    """Of those from all partitions, those that are worth verifying."""
    queries = query_numbers(candidates["query"].combine_chunks().dictionary_encode().indices.to_numpy(), candidates)
    distances, ranks = candidates["distance"].to_numpy(), candidates["rank"].to_numpy()
    rows = nearest_distinct(queries, distances, ranks, len(RADII))
    return candidates.take(rows[worth_verifying(queries[rows], distances[rows], ranks[rows])])

"""The values that Beam moves between steps, and the proof that none was lost or repeated on the way.

Each task starts with a check number. A step divides the sum of the numbers that it received among the parcels that it
sends. So the results' numbers add up to the tasks', unless a parcel or a result went missing or came twice.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from pairloom.curation.core.errors import PairloomError

Parcel = tuple[str, bytes, int, int]
"""A tag, a content, a check number and a weight. A plain tuple, which Beam encodes without pickling it."""
Element = tuple[str, Parcel]

WHOLE_WEIGHT = 1 << 60
"""Of all the tasks. A step divides its weight by rows, so each call knows about what share of the work it is."""
MAX_BLOCK_BYTES = 16 << 20
_MODULUS = 1 << 62


class Payload(NamedTuple):
    tag: str
    content: bytes
    rows: int


def task_key(number: int) -> str:
    return f"{number:09}"


def task_element(number: int, count: int, content: bytes) -> Element:
    return task_key(number), ("task", content, _check_number(number), WHOLE_WEIGHT // count)


def addressed(step: int, key: str, received: Sequence[Parcel], sent: Mapping[str, list[Payload]]) -> list[Element]:
    """A repeated call gives each key the same sum if it sends it as many rows, in whatever blocks.

    Dask mixes the outputs of two attempts. If rows went to other keys the second time, that must fail the check.
    """
    # A call with nothing to send still passes its number on.
    sent = sent or {key: [Payload("", b"", 0)]}
    check, weight = sum(parcel[2] for parcel in received), weight_of(received)
    rows = sum(content.rows + 1 for contents in sent.values() for content in contents)
    keys = sorted((to, sum(content.rows for content in contents)) for to, contents in sent.items())
    return [
        (to, (tag, content, part, weight * (count + 1) // rows))
        for (to, _), share in zip(keys, _divided(check, (step, key), keys), strict=True)
        for (tag, content, count), part in zip(
            sent[to], _divided(share, (step, key, to), range(len(sent[to]))), strict=True
        )
    ]


def weight_of(parcels: Iterable[Parcel]) -> int:
    return sum(parcel[3] for parcel in parcels)


def require_all(title: str, tasks: int, checks: Iterable[int]) -> None:
    if (sum(checks) - sum(map(_check_number, range(tasks)))) % _MODULUS:
        raise PairloomError(
            f"{title}: some rows or results were lost or repeated between the workers; "
            "the same command goes on from there"
        )


def _divided(check: int, sender: tuple[Any, ...], names: Sequence[Any]) -> list[int]:
    shares = [_check_number((sender, name)) for name in names[1:]]
    return [(check - sum(shares)) % _MODULUS, *shares]


def _check_number(name: Any) -> int:
    return int.from_bytes(hashlib.blake2b(repr(name).encode(), digest_size=8).digest()) % _MODULUS


def packed(table: pa.Table) -> Iterator[tuple[bytes, int]]:
    """In pieces of at most MAX_BLOCK_BYTES, unless one row is larger, each with its number of rows."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    size = sink.tell()
    if size <= MAX_BLOCK_BYTES or len(table) <= 1:
        # As a whole: Arrow would compress each buffer of each column apart, which is slow for small blocks.
        yield size.to_bytes(8) + pa.compress(sink.getvalue(), "zstd", asbytes=True), len(table)
        return
    del sink, writer
    rows = math.ceil(len(table) / math.ceil(2 * size / MAX_BLOCK_BYTES))
    for start in range(0, len(table), rows):
        yield from packed(table.slice(start, rows))


def unpacked(content: bytes) -> pa.Table:
    return pa.ipc.open_stream(pa.decompress(memoryview(content)[8:], int.from_bytes(content[:8]), "zstd")).read_all()

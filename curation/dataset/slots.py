"""A file of numbered slots, each of which can be read and checked alone. It begins with their places and checksums."""

import zlib
from collections.abc import Sequence

import numpy as np

from pairloom.curation.core.store import Store

_HEAD = np.dtype([("start", "<u4"), ("length", "<u4"), ("checksum", "<u4")])


def slotted(entries: np.ndarray, slots: np.ndarray, count: int) -> bytes:
    """A file with `count` slots. The entries are in order of slot, and `slots` has the slot of each, in any order."""
    content, heads = entries.tobytes(), np.zeros(count, _HEAD)
    heads["length"] = lengths = np.bincount(slots, minlength=count) * entries.itemsize
    starts = lengths.cumsum() - lengths
    heads["start"] = heads.nbytes + starts
    spans = enumerate(zip(starts.tolist(), lengths.tolist(), strict=True))
    heads["checksum"] = [_checksum(content[start : start + length], slot) for slot, (start, length) in spans]
    return heads.tobytes() + content


def read_slots(store: Store, places: Sequence[tuple[str, int]]) -> bytes:
    """The entries of each (file, slot), joined."""
    read = store.read_ranges([(file, slot * _HEAD.itemsize, _HEAD.itemsize) for file, slot in places])
    heads = list(zip(places, np.frombuffer(b"".join(read), _HEAD).tolist(), strict=True))
    filled = iter(store.read_ranges([(file, start, length) for (file, _), (start, length, _) in heads if length]))
    contents = []
    for (file, slot), (_, length, checksum) in heads:
        contents.append(next(filled) if length else b"")
        if _checksum(contents[-1], slot) != checksum:
            raise store.damaged(file, "a slot does not match its checksum")
    return b"".join(contents)


def _checksum(content: bytes, slot: int) -> int:
    # Never 0 for an empty slot, so that a run of zeros is not taken for one.
    return zlib.crc32(content, slot + 1)

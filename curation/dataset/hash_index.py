"""Says which files or segments may hold a URL or an image, and reads little however many it knows.

An index is a few runs. A run is cut into files by the first bits of a hash, and each file into slots by the next bits.
A change is one more run, and runs of like size are merged.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from pairloom.curation.core.blobs import NAME_LENGTH
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.slots import read_slots, slotted

FOLDER = "staging/index"
# Each run has more than this many times the entries of the next.
GROWTH = 4
ENTRIES_PER_FILE, ENTRIES_PER_SLOT = 1 << 20, 128

# Big-endian, so that an entry's bytes sort as its hash does.
_ENTRY = np.dtype([("hash", ">u8"), ("name", f"V{NAME_LENGTH // 2}")])


class HashRun(BaseModel, frozen=True):
    entries: int
    """An estimate, made before the run was written."""
    files: dict[int, str] = {}

    @property
    def file_bits(self) -> int:
        return (self.entries // ENTRIES_PER_FILE).bit_length()

    @property
    def slot_bits(self) -> int:
        """Of the whole run."""
        return max(self.file_bits, (self.entries // ENTRIES_PER_SLOT).bit_length())


def hashes_of(strings: pa.ChunkedArray | pa.Array) -> np.ndarray:
    digests = (hashlib.blake2b(text, digest_size=8).digest() for text in strings.cast(pa.binary()).to_pylist())
    return np.frombuffer(b"".join(digests), np.dtype("<u8"))


def first_bits(hashes: np.ndarray, bits: int) -> np.ndarray:
    return (hashes >> np.uint64(64 - bits)).astype(np.int64) if bits else np.zeros(len(hashes), np.int64)


def names_of(store: Store, runs: Sequence[HashRun], hashes: np.ndarray) -> list[str]:
    """All that were stored with one of these hashes."""
    names: set[bytes] = set()
    for run in runs:
        entries = _read(store, run, np.unique(first_bits(hashes, run.slot_bits)))
        names.update(entries["name"][np.isin(entries["hash"].astype(np.uint64), hashes)].tolist())
    return sorted(name.hex() for name in names)


def planned_run(runs: Sequence[HashRun], added: int) -> tuple[list[HashRun], list[HashRun], HashRun]:
    """The runs that stay, those that are merged with so many new entries, and the run that they make."""
    kept, entries = list(runs), added
    while kept and kept[-1].entries <= GROWTH * entries:
        entries += kept.pop().entries
    return kept, list(runs[len(kept) :]), HashRun(entries=entries)


def write_file(store: Store, run: HashRun, number: int, merged: Sequence[HashRun], added: pa.Table) -> str:
    """One file of a new run. `added` has a `hash` and a `name`, which is a digest."""
    names = added["name"].combine_chunks().dictionary_encode()
    new = np.empty(len(added), _ENTRY)
    new["hash"] = added["hash"].to_numpy()
    new["name"] = np.frombuffer(bytes.fromhex("".join(names.dictionary.to_pylist())), _ENTRY["name"])[
        names.indices.to_numpy()
    ]
    pieces = [new, *(_read(store, old, _slots_under(number, run.file_bits, old.slot_bits)) for old in merged)]
    entries = np.unique(np.frombuffer(b"".join(at.tobytes() for at in pieces), f"S{_ENTRY.itemsize}")).view(_ENTRY)
    entries = entries[first_bits(entries["hash"].astype(np.uint64), run.file_bits) == number]

    count = 1 << (run.slot_bits - run.file_bits)
    slots = first_bits(entries["hash"].astype(np.uint64), run.slot_bits) % count
    return store.put(FOLDER, ".bin", slotted(entries, slots, count)).path


def _slots_under(number: int, bits: int, slot_bits: int) -> np.ndarray:
    """The slots that hold the hashes whose first `bits` are `number`."""
    first = (number << slot_bits) >> bits
    return np.arange(first, first + (1 << max(0, slot_bits - bits)))


def _read(store: Store, run: HashRun, slots: np.ndarray) -> np.ndarray:
    places = (divmod(slot, 1 << (run.slot_bits - run.file_bits)) for slot in slots.tolist())
    return np.frombuffer(read_slots(store, [(run.files[file], slot) for file, slot in places]), _ENTRY)

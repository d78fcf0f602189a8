"""The worker's side of a pipeline: running one step on one element, and reporting how far it is."""

import json
import os
import pickle
import re
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pairloom.curation.core import credentials, roots
from pairloom.curation.core.blobs import digest
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import stable_hashes
from pairloom.pipelines.engine.spool import Spool

_REPORT_SECONDS = 1.0


class Block(NamedTuple):
    """Rows on their way to the next step, which gets all blocks of one `key` as one table for each `tag`."""

    key: str
    tag: str
    table: pa.Table


def by_value(table: pa.Table, column: str, tag: str) -> Iterator[Block]:
    """One block for each value in the column."""
    encoded = table[column].combine_chunks().dictionary_encode()
    return _blocks(table, encoded.indices.to_numpy(), encoded.dictionary.to_pylist(), tag)


def by_hash(table: pa.Table, column: str, buckets: int, tag: str) -> Iterator[Block]:
    """Spreads rows over buckets so that equal strings meet."""
    return _blocks(table, stable_hashes(table[column]) % buckets, [f"{bucket:06}" for bucket in range(buckets)], tag)


def _blocks(table: pa.Table, groups: np.ndarray, keys: Sequence[str], tag: str) -> Iterator[Block]:
    order = np.argsort(groups, kind="stable")
    ordered = table.combine_chunks().take(order)
    for group, start, count in zip(*np.unique(groups[order], return_index=True, return_counts=True), strict=True):
        yield Block(keys[group], tag, ordered.slice(start, count))


@dataclass(frozen=True)
class Step:
    function: Callable[..., Any]
    store: Store
    scratch: str
    first: bool
    last: bool
    spool: Spool | None = None
    limit: roots.Roots | None = field(default_factory=roots.current)
    """A cluster's workers do not inherit the driver's environment."""
    whole_urls: Mapping[str, str] = field(default_factory=credentials.given, repr=False)

    def __call__(self, key: str, values: list[tuple[str, bytes]]) -> list[tuple[str, tuple[str, bytes]]]:
        with roots.applied(self.limit), credentials.applied(self.whole_urls):
            return self._run(key, values)

    def _run(self, key: str, values: list[tuple[str, bytes]]) -> list[tuple[str, tuple[str, bytes]]]:
        meter = _Meter(self.store, f"{self.scratch}/progress")
        _meter.set(meter)
        try:
            arguments = [pickle.loads(values[0][1])] if self.first else [key, self._tables(values)]
            result = self.function(*arguments)
            blocks = [] if self.last else [(block.key, (block.tag, self._packed(block.table))) for block in result]
            if self.last:
                self.store.write_note(f"{self.scratch}/results/{digest(key)}", json.dumps([key, result]))
            meter.report()
            return blocks
        except Exception as error:
            # A worker's log would show the cause as it is.
            if credentials.masked(trace := traceback.format_exc()) != trace:
                raise marked(error) from None
            if isinstance(error, PairloomError | OSError):
                raise marked(error) from error
            raise

    def _packed(self, table: pa.Table) -> bytes:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        # As a whole: Arrow would compress each buffer of each column apart, which is slow for small blocks.
        packed = sink.tell().to_bytes(8) + pa.compress(sink.getvalue(), "zstd", asbytes=True)
        return self.spool.put(packed) if self.spool else packed

    def _tables(self, values: list[tuple[str, bytes]]) -> dict[str, pa.Table]:
        pieces: dict[str, list[pa.Table]] = {}
        for tag, value in values:
            packed = self.spool.get(value) if self.spool else value
            stream = pa.decompress(memoryview(packed)[8:], int.from_bytes(packed[:8]), "zstd")
            pieces.setdefault(tag, []).append(pa.ipc.open_stream(stream).read_all())
        return {tag: pa.concat_tables(tables).combine_chunks() for tag, tables in pieces.items()}


def marked(error: Exception) -> RuntimeError:
    """Runners wrap and retype errors, but keep their text."""
    message = credentials.masked(str(error))
    return RuntimeError(f"pairloom-failure:{message.encode(errors='backslashreplace').hex()}:")


def unmarked(error: Exception) -> PairloomError | None:
    match = re.search(r"pairloom-failure:([0-9a-f]*):", str(error))
    return PairloomError(bytes.fromhex(match[1]).decode()) if match else None


def advance(count: int) -> None:
    """Tells the progress bar, from inside a step, that `count` more units are done."""
    if meter := _meter.get(None):
        meter.advance(count)


class _Meter:
    """Keeps one file for each process up to date, because runners give counters only at the end."""

    _process = uuid.uuid4().hex
    _totals: dict[str, int] = {}  # noqa: RUF012
    _lock = threading.Lock()

    def __init__(self, store: Store, folder: str) -> None:
        self._store, self._name = store, f"{folder}/{self._process}-{os.getpid()}"
        self._unreported, self._due = 0, time.monotonic() + _REPORT_SECONDS

    def advance(self, count: int) -> None:
        self._unreported += count
        if time.monotonic() > self._due:
            self.report()

    def report(self) -> None:
        if self._unreported:
            with self._lock:
                self._totals[self._name] = self._totals.get(self._name, 0) + self._unreported
                self._store.write_note(self._name, str(self._totals[self._name]))
        self._unreported, self._due = 0, time.monotonic() + _REPORT_SECONDS


_meter: ContextVar[_Meter] = ContextVar("meter")

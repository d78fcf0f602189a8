"""A checksum inside the file that it guards, for those files of a run that no other file vouches for."""

import hashlib
import json
import re
from collections.abc import Callable

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from pairloom.curation.core.blobs import parquet_bytes
from pairloom.curation.core.store import Store

_MARK = "pairloom-sha256:"
_BLANK = _MARK + "0" * 64
# The last one in the file, since a user's text may look like a checksum.
_CHECKSUMMED = re.compile(rf"(.*{_MARK})([0-9a-f]{{64}})(.*)".encode(), re.DOTALL)


def checksummed_record(record: BaseModel) -> bytes:
    return _with_checksum(json.dumps(record.model_dump(mode="json") | {"seal": _BLANK}, indent=1).encode())


def checksummed_table(table: pa.Table, as_parquet: Callable[[pa.Table], bytes] = parquet_bytes) -> bytes:
    return _with_checksum(as_parquet(table.replace_schema_metadata({"seal": _BLANK})))


def read_checked_record[RecordT: BaseModel](
    store: Store, name: str, kind: type[RecordT], newest_format: int
) -> RecordT:
    _checked(store, name)
    return store.read_record(name, kind, newest_format)


def read_checked_table(store: Store, name: str) -> pa.Table:
    content = _checked(store, name)
    try:
        return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False).replace_schema_metadata()
    except (ValueError, OSError) as error:
        raise store.damaged(name, error) from None


def _with_checksum(content: bytes) -> bytes:
    """The checksum is of the file with zeros in its place."""
    before, _, after = _CHECKSUMMED.fullmatch(content).groups()  # type: ignore[union-attr]
    return before + hashlib.sha256(before + b"0" * 64 + after).hexdigest().encode() + after


def _checked(store: Store, name: str) -> bytes:
    """A file without a checksum passes: one that is cut short does not parse."""
    content = store.read(name)
    if _CHECKSUMMED.fullmatch(content) and content != _with_checksum(content):
        raise store.damaged(name, "it does not match its checksum")
    return content

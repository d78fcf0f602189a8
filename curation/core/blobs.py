"""Stored files are named by their content, or by what they are made from."""

import hashlib
import json
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

NAME_LENGTH = 24


class Blob(BaseModel, frozen=True):
    """A stored file, by its path inside the store."""

    path: str
    size: int
    sha256: str


def digest(*parts: Any) -> str:
    """A name for whatever is made from these JSON values and settings."""
    text = json.dumps(parts, sort_keys=True, default=lambda model: model.model_dump(mode="json"))
    return hashlib.sha256(text.encode()).hexdigest()[:NAME_LENGTH]


def parquet_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    # One chunk, so that the bytes depend on the rows and not on how they arrived.
    # Most columns are hashes and URLs, for which a dictionary is built only to be thrown away.
    options = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    pq.write_table(table.combine_chunks(), sink, compression="zstd", **options)
    return sink.getvalue().to_pybytes()

import errno
import io
import os
import pickle
import random
import uuid

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pairloom.curation.core.blobs import Blob, parquet_bytes
from pairloom.curation.core.errors import PairloomError, StoreUnavailable
from pairloom.curation.core.store import Store
from pairloom.curation.core.uploads import Upload
from tests.curation.fetching.conftest import no_proxy_from_outside  # noqa: F401
from tests.curation.fetching.web import Site, status


@pytest.fixture(params=["local", "memory"])
def store(request, tmp_path):
    return Store(tmp_path if request.param == "local" else f"memory://{uuid.uuid4().hex}")


def test_only_one_exclusive_writer_wins(store):
    store.write("a/b", b"first", exclusive=True)
    with pytest.raises(FileExistsError):
        store.write("a/b", b"second", exclusive=True)
    assert pickle.loads(pickle.dumps(store)).read("a/b") == b"first"


def test_failed_write_leaves_nothing(store):
    with pytest.raises(OSError, match="full"), Upload(store) as upload:
        upload.write(b"half")
        raise OSError("disk full")
    assert store.fs.find(store.root) == []


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.lists(st.tuples(st.sampled_from("xy"), st.integers(0, 900_000), st.integers(0, 50_000)), max_size=8))
def test_ranges_near_far_or_overlapping_are_what_slicing_gives(ranges):
    store, contents = Store("memory://ranges"), {name: random.Random(name).randbytes(950_000) for name in "xy"}
    for name, content in contents.items():
        store.write(name, content)
    assert store.read_ranges(ranges) == [contents[name][offset:][:length] for name, offset, length in ranges]


def test_ranges_come_back_in_the_order_asked(store):
    store.write("x", b"0123456789")
    store.write("y", b"abcdef")
    assert store.read_ranges([("x", 7, 2), ("y", 0, 3), ("x", 1, 1)]) == [b"78", b"abc", b"1"]
    with pytest.raises(OSError, match="cut short"):
        store.read_ranges([("y", 4, 10)])


def test_any_flipped_bit_in_a_tables_values_is_named(store):
    values = random.Random(0).randbytes(64)
    content = parquet_bytes(pa.table({"value": [values]}))
    for at in range(content.index(values), content.index(values) + len(values), 7):
        store.write("table", content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        with pytest.raises(PairloomError, match="table is damaged"):
            store.read_table("table")


def test_hidden_files_are_not_listed(store):
    for name in ("a/b", "a/.DS_Store", "a/._b", "a/c/d"):
        store.write(name, b"12")
    assert store.names("a") == ["a/b", "a/c"] and store.sizes("a", "absent") == {"a/b": 2, "a/c/d": 2}


def test_a_stores_name_is_no_pattern_when_removing():
    folder = f"memory://{uuid.uuid4().hex}"
    ours, neighbour = Store(f"{folder}/data[1]"), Store(f"{folder}/data1")
    for store in (ours, neighbour):
        store.write("a/b", b"")
    ours.remove("a")
    assert (ours.sizes(""), neighbour.sizes("")) == ({}, {"a/b": 0})


def test_a_folder_that_cannot_be_read_is_not_taken_for_empty(tmp_path, monkeypatch):
    store = Store(tmp_path)
    store.write("a/failing/b", b"")

    def failing(real):
        def call(path, **options):
            if "/failing" in str(path):
                raise OSError(errno.EIO, "Input/output error")
            return real(path, **options)

        return call

    with monkeypatch.context() as patch:
        for name in ("stat", "scandir"):
            patch.setattr(os, name, failing(getattr(os, name)))
        for asking in (lambda: store.sizes("a"), lambda: store.exists("a/failing/b")):
            with pytest.raises(OSError, match="Input/output"):
                asking()


def readings(store, blob):
    return [
        lambda: store.read_table(blob.path),
        lambda: store.read_json(blob.path),
        lambda: store.read_record(blob.path, Blob, 1),
        lambda: store.check(blob),
        lambda: store.read_ranges([(blob.path, 0, 4)]),
    ]


def assert_unavailable(store, blob, cause):
    for reading in readings(store, blob):
        with pytest.raises(StoreUnavailable, match=f"cannot read .*{cause}.*credentials") as failure:
            reading()
        assert not any(words in str(failure.value) for words in ("is damaged", "is missing", "is cut short"))


# As s3fs and gcsfs raise them.
@pytest.mark.parametrize(
    "refusal", [PermissionError("expired"), OSError("Forbidden: expired"), ValueError("Bad Request: expired")]
)
def test_credentials_that_expire_while_a_file_is_open_are_not_damage(refusal, monkeypatch):
    def refuse(*_, **__):
        raise refusal

    store = Store(f"memory://{uuid.uuid4().hex}")
    blob = store.put_table("tables", pa.table({"value": [1]}))
    expired = type("Expired", (io.RawIOBase,), {"read": refuse, "readinto": refuse, "readable": lambda _: True})
    expired.seek = expired.tell = lambda *_: blob.size
    monkeypatch.setattr(type(store.fs), "open", lambda *_, **__: expired())
    monkeypatch.setattr(type(store.fs), "cat_file", refuse)
    assert_unavailable(store, blob, "expired")


def test_a_web_server_that_refuses_has_not_lost_the_file():
    blob = Blob(path="a", size=9, sha256="0" * 64)
    with Site({"*": status(403)}) as site:
        assert_unavailable(Store(f"{site.url}/dataset"), blob, "403")
        site.routes["*"] = status(404)
        with pytest.raises(PairloomError, match="a is missing"):
            Store(f"{site.url}/dataset").check(blob)


def test_a_range_that_a_bucket_refuses_as_past_the_end_is_cut_short(monkeypatch):
    store = Store(f"memory://{uuid.uuid4().hex}")
    store.write("x", b"0123")
    monkeypatch.setattr(type(store.fs), "cat_ranges", lambda *_: [OSError(errno.EINVAL, "not satisfiable")])
    with pytest.raises(OSError, match="x is cut short"):
        store.read_ranges([("x", 7, 2)])

import pickle
import random
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pairloom.curation.storage import Store, Upload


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

import pickle
import uuid

import pytest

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


def test_ranges_come_back_in_the_order_asked(store):
    store.write("x", b"0123456789")
    store.write("y", b"abcdef")
    assert store.read_ranges([("x", 7, 2), ("y", 0, 3), ("x", 1, 1)]) == [b"78", b"abc", b"1"]
    with pytest.raises(OSError, match="cut short"):
        store.read_ranges([("y", 4, 10)])

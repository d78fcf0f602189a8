import os
import resource
import subprocess
import tempfile
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pyarrow as pa
import pytest

import pairloom
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.store import Store
from pairloom.pipelines.engine.engine import Engine, Runner
from pairloom.pipelines.engine.spool import new_spool
from pairloom.pipelines.engine.steps import Block
from tests.commands import PAIRLOOM
from tests.drawing import rows, write_table

KEYS = [f"{number:02}" for number in range(50)]


def noise(task, key):
    random = Random(f"{task}/{key}")
    return random.randbytes(random.randrange(200_000))


def spread(task):
    return (Block(key, "noise", pa.table({"bytes": [noise(task, key)]})) for key in KEYS)


def spread_on_a_small_disk(task):
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    return spread(task)


def checksums(_, tables):
    return sorted(map(zlib.crc32, tables["noise"]["bytes"].to_pylist()))


@pytest.fixture
def engine(tmp_path, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    with Engine(Store(tmp_path), Runner(workers=3), __name__) as started:
        yield started


def test_blocks_that_workers_write_at_once_arrive_whole_and_never_enter_the_driver(engine):
    def shuffled(tasks):
        return engine.run("Shuffling", tasks, spread, checksums, total=0)

    def expected(tasks):
        return [sorted(zlib.crc32(noise(task, key)) for task in tasks) for key in KEYS]

    assert shuffled([99]) == expected([99])
    tracemalloc.start()
    found = shuffled(range(20))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found == expected(range(20))
    # Of the 100 MB shuffled. Beam's own bz2 buffers take some.
    assert peak < 60 << 20


def test_a_temporary_folder_without_room_is_named(engine):
    with pytest.raises(PairloomError, match=f"File too large: '{tempfile.gettempdir()}'"):
        engine.run("Shuffling", [1], spread_on_a_small_disk, checksums, total=0)


def test_a_command_whose_standard_input_is_closed_can_shuffle(tmp_path):
    command = [PAIRLOOM, "curate", write_table(tmp_path / "a.parquet", rows([1, 2])), "--out", tmp_path / "out"]
    subprocess.run([*command, "--workers=1", "--set=dedup.near=false"], preexec_fn=lambda: os.close(0), check=True)
    assert len(pairloom.open_dataset(tmp_path / "out").samples()) == 2


def test_threads_of_one_process_do_not_write_over_each_other():
    contents = [noise(0, key)[:2000] for key in KEYS] * 40
    with new_spool() as spool, ThreadPoolExecutor(8) as threads:
        assert list(map(spool.get, list(threads.map(spool.put, contents)))) == contents

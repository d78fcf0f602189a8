"""What the tests of takedown, gc and compact share. Others use `in_this_process` too."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from pairloom.curation.core.store import Store
from pairloom.curation.dataset import garbage
from pairloom.curation.dataset.packs import read_jpegs
from pairloom.pipelines.engine import engine
from pairloom.pipelines.engine.processes import WorkerPool
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.runs.run import RunRecord, create_run
from pairloom.trainer.runs.selections import SELECTIONS


class NoWorkers(WorkerPool):
    def __init__(self, *_):
        self.failure = None

    def call(self, function, *arguments):
        return function(*arguments)

    def close(self):
        pass


@pytest.fixture(scope="module", autouse=True)
def in_this_process():
    """Starting workers would take most of these tests' time. The commands that they run still start them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "WorkerPool", NoWorkers)
        yield


def files_of(url):
    store = Store(url)
    return {name: store.read(name) for name in store.sizes("")}


def staged_images(url):
    """Read through every staged address, and so checked against its key."""
    store, has_pixels = Store(url), pc.field("failure").is_null() & pc.field("pack").is_valid()
    tables = [store.read_table(name).filter(has_pixels) for name in garbage.own_files(store, garbage.RECORDS)]
    return {image for table in tables for image in read_jpegs(store, table)}


def run_on(dataset, folder, chosen, checkpoints):
    """The records of a run of four steps. `chosen` has a (sample, text) for some of them."""
    about = {"dataset_version": dataset.version, "dataset_digest": dataset.manifest.identity, "recipe": "tiny"}
    run = create_run(Store(folder), RunRecord(dataset=dataset.url, settings=TrainSettings(steps=4), **about))
    run.announce_to_dataset()
    rows = [{"step": step, "sample": sample, "text": text} for step, (sample, text) in chosen.items()]
    run.store.put_table("selections", pa.Table.from_pylist(rows, SELECTIONS))
    for step in checkpoints:
        run.store.write_json(f"checkpoints/{step:09}/checkpoint.json", {})
    return run

"""`find_matches` when it is told only of the segments that have changed."""

from types import SimpleNamespace

import pyarrow as pa
import pytest
from PIL import ImageOps

from benchmarks.drawn_photos import drawn_photo
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.packs import PackWriter, image_key
from pairloom.curation.dataset.schemas import IMAGES
from pairloom.curation.dedup.reviews import record_review
from pairloom.curation.settings import CurateSettings
from pairloom.curation.takedown.removals import Takedowns
from pairloom.pipelines.engine.stage import Stage
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.near_duplicates.matches import find_matches
from pairloom.pipelines.stages.segments import Segment
from tests.curation.dedup.stored import stored
from tests.pipelines.engine.counting import CountingEngine


class Versions:
    """An image is named by its seed and its size in percent."""

    def __init__(self, folder, **dedup):
        self.store, self.previous, self.keys = Store(folder), None, {}
        self.job = JobContext(self.store, CurateSettings(dedup=dedup), Takedowns(self.store))

    def segment(self, name, *images):
        rows = []
        with PackWriter(self.store) as pack:
            for seed, percent in images:
                jpeg = stored(photo := ImageOps.scale(drawn_photo(seed), percent / 100))
                pack.add(key := self.keys.setdefault((seed, percent), image_key(jpeg)), jpeg)
                facts = {"home": name, "published": False, "width": photo.width, "height": photo.height}
                rows.append(facts | {"key": key, "length": len(jpeg)})
            return Segment(name, self.job.stage_table("images", pack.commit(rows, IMAGES)), len(rows), len(rows))

    def add(self, *segments, gone=(), evaluation=None):
        engine = CountingEngine(self.store, 2)
        before = segments, [Stage("Passing", [tuple], total=sum(at.images for at in segments))]
        found = find_matches(engine, self.job, [], evaluation or {}, self.previous, gone=gone, before=before)
        assert engine.pipelines == 1
        self.previous, names = SimpleNamespace(dedup=found.dedup), {key: at for at, key in self.keys.items()}
        matches = pa.concat_tables(map(self.store.read_table, found.tables.values())).to_pylist()
        return {names[row["key"]]: names.get(row["other"]) for row in matches}, found.touched


@pytest.mark.parametrize("scan", [2, 1000])
def test_changes_reach_the_segments_that_they_touch(tmp_path, scan):
    versions = Versions(tmp_path, scan=scan)
    first = [versions.segment(name, (seed, 100), (seed + 10, 100)) for seed, name in enumerate("abc")]
    assert versions.add(*first) == ({}, set("abc"))
    merges = {(0, 80): (0, 100), (0, 50): (0, 100)}
    assert versions.add(versions.segment("d", (0, 80)), versions.segment("e", (0, 50))) == (merges, set("ade"))
    assert versions.add() == (merges, set())
    assert versions.add(gone=["a"]) == ({(0, 50): (0, 80)}, set("ade"))

    record_review(versions.store, versions.keys[1, 100], versions.keys[0, 50], True, "tester")
    joined, touched = versions.add()
    assert joined == {(0, 50): (1, 100), (0, 80): (1, 100)} and touched == set("bde")
    assert versions.add(versions.segment("f", (20, 100))) == (joined, {"f"})
    evaluation = {"held out": [versions.segment("x", (2, 60))]}
    assert versions.add(evaluation=evaluation) == (joined | {(2, 100): None}, {"c"})


def test_with_an_index_no_table_of_an_unrelated_segment_is_opened(tmp_path, monkeypatch):
    versions = Versions(tmp_path, scan=2)
    versions.add(*(versions.segment(name, (seed, 100)) for seed, name in enumerate("abcdef")))
    record_review(versions.store, versions.keys[0, 100], versions.keys[1, 100], False, "tester")
    versions.add()
    known, read, read_table = versions.previous.dedup, set(), Store.read_table
    monkeypatch.setattr(Store, "read_table", lambda store, *what: read.add(what[0]) or read_table(store, *what))
    assert versions.add(versions.segment("g", (2, 50))) == ({(2, 50): (2, 100)}, set("cg"))
    assert {name for name, table in known["images"].items() if table in read} == set("abc")
    assert not read & {*known["codes"].values(), *(compared for compared, _ in known["decided"].values())}

import json
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import ImageOps

import pairloom
from benchmarks.drawn_photos import drawn_photo
from benchmarks.near_duplicates_codes import add_segments, key_of, stored_segment
from pairloom.curation.core.store import Store
from pairloom.curation.dedup import cells, plan, runs
from pairloom.curation.dedup.reviews import record_review
from pairloom.curation.dedup.runs import StoredIndex, read_cells
from pairloom.curation.settings import CurateSettings
from pairloom.curation.takedown.removals import Takedowns
from pairloom.pipelines.stages.context import JobContext
from tests.curation.dedup.test_index import noisy, random_codes
from tests.pipelines.engine.counting import CountingEngine
from tests.pipelines.stages.test_near_duplicates import curate, merges, photos, rows, source
from tests.upkeep import in_this_process  # noqa: F401

SCAN = 2000


def count_reads(monkeypatch, counts):
    read_table, read_spans, read_run = Store.read_table, Store._read_spans, runs._read

    def table(store, name, columns=None):
        counts.update(files_opened=1, bytes_read=store.fs.size(store.path(name)))
        return read_table(store, name, columns)

    def spans(store, names, starts, ends):
        counts.update(bytes_read=(sum(ends) - sum(starts)) * names[0].startswith(runs.FOLDER))
        return read_spans(store, names, starts, ends)

    def run(store, name, cells):
        counts.update(files_opened=1, bytes_read=store.fs.size(store.path(name)) if cells is None else 0)
        return read_run(store, name, cells)

    monkeypatch.setattr(Store, "read_table", table)
    monkeypatch.setattr(Store, "_read_spans", spans)
    monkeypatch.setattr(runs, "_read", run)


@pytest.fixture(scope="module", autouse=True)
def few_partitions():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cells, "MAX_SHARE", 0.95)
        yield


def search_in(monkeypatch, place):
    """A job that follows another."""
    monkeypatch.setattr(plan, "_COMPARISONS_PER_READ", {"cells": 0, "lists": 1e9}[place])


def segments_of(store, codes, first=0, size=250):
    starts = range(0, len(codes), size)
    return [stored_segment(store, range(first + at, first + at + size), codes[at : at + size]) for at in starts]


def job_of(store):
    return JobContext(store, CurateSettings(dedup={"scan": SCAN}), Takedowns(store))


@pytest.mark.parametrize(("size", "place"), [(2500, "cells"), (5000, "lists")])
def test_real_counts_agree_with_the_plan(tmp_path, monkeypatch, size, place):
    search_in(monkeypatch, place)
    monkeypatch.setattr(plan, "IMAGES_PER_BATCH", 1000)
    monkeypatch.setattr(plan, "QUERIES_PER_BUCKET", 500)
    monkeypatch.setattr(plan, "IMAGES_PER_SEGMENT_BUCKET", 1000)
    monkeypatch.setattr("pairloom.pipelines.stages.near_duplicates.stored_index.SAMPLE_CODES", 1000)
    store, originals, index, old = Store(tmp_path), random_codes(size // 2), None, []
    first, later = np.concatenate([originals, noisy(originals, 0.03)]), noisy(originals[:: size // 500], 0.03, seed=5)
    for codes, start in ((first, 0), (later, size)):
        new, engine = segments_of(store, codes, start), CountingEngine(store, workers=2)
        with monkeypatch.context() as patch:
            count_reads(patch, engine.counts)
            wanted = frozenset(map(key_of, range(size + len(later))))
            pairs, index = add_segments(engine, job_of(store), old, new, index, wanted)
        planned = plan.plan_search(start + len(codes), len(codes), 2, scan=SCAN, images_per_segment=250)
        assert engine.counts.pop("candidate_bytes") <= planned.max_candidate_bytes
        assert engine.counts == pytest.approx({name: getattr(planned, name) for name in engine.counts}, rel=0.2)
        assert len(pairs) >= 0.99 * (2 * len(codes) if old else len(originals))
        old = new


def test_results_and_index_are_the_same_for_any_workers_and_steps_carry_no_lists(tmp_path):
    store, originals = Store(tmp_path), random_codes(1100)
    segments = segments_of(store, np.concatenate([originals, noisy(originals, 0.3)]), size=25)
    engines, wanted = [CountingEngine(store, workers) for workers in (1, 5)], set(map(key_of, range(300)))
    one, five = (add_segments(engine, job_of(store), [], segments, None, wanted) for engine in engines)
    assert one == five and len(one[0]) > 50
    assert engines[0].largest_step < len(one[1].axes) + 3000


def indexed(dataset):
    store, index = Store(dataset.url), StoredIndex.from_record(dataset.manifest.dedup["index"])
    in_cells, in_lists = (
        Counter((row["key"], row["home"]) for at in kind for row in read_cells(store, at, None).to_pylist())
        for kind in (index.runs, index.lists)
    )
    assert set(in_lists.values()) == {1}
    assert in_cells == {image: cells.MEMBERSHIPS for image in in_lists if image[1] not in index.waiting}
    return {key for key, _ in in_lists}


def check(dataset, expected):
    assert merges(dataset) == expected
    assert indexed(dataset) == set(dataset.samples()["sample"].to_pylist())
    return dataset


def half(name):
    return ImageOps.scale(drawn_photo(int(name.removeprefix("photo"))), 0.5)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    sources = source(folder / "a", photos(8)), source(folder / "b", {"small": half("photo0")})
    return check(curate(sources, folder / "out", settings={"dedup.scan": 8}), {"small": "photo0"})


@pytest.fixture
def out(base, tmp_path):
    return shutil.copytree(base.url, tmp_path / "out")


@pytest.mark.parametrize("places", ["cells lists cells", "lists cells lists"])
def test_the_index_follows_arrivals_reviews_and_departures(base, out, tmp_path, monkeypatch, places):
    places = places.split()
    search_in(monkeypatch, places[0])
    layout = base.manifest.dedup["index"]["axes"]
    added = source(tmp_path / "c", {"copy": half("photo1"), "photo20": drawn_photo(20), "photo21": drawn_photo(21)})
    second = check(curate(added, out), {"small": "photo0", "copy": "photo1"})
    assert bool(second.manifest.dedup["index"]["waiting"]) == (places[0] == "lists")

    search_in(monkeypatch, places[1])
    read, read_table = [], Store.read_table
    monkeypatch.setattr(Store, "read_table", lambda store, *what: read.append(what[0]) or read_table(store, *what))
    expected = {"small": "photo0", "copy": "photo1", "late": "photo20"}
    check(curate(source(tmp_path / "d", {"late": half("photo20")}), out), expected)
    assert not set(read) & set(base.manifest.dedup["codes"].values())

    search_in(monkeypatch, places[2])
    record_review(Store(out), rows(second)["photo0"]["key"], rows(second)["small"]["key"], False, "tester")
    last = check(curate(source(tmp_path / "c", {"photo21": drawn_photo(21)}), out), {})
    assert "late" in rows(last) and last.manifest.dedup["index"]["axes"] == layout


@pytest.mark.parametrize("fault", ["files are gone", "no index"])
def test_an_index_that_cannot_be_used_is_built_again(out, tmp_path, capsys, fault):
    manifest = json.loads((file := out / "versions/000001.json").read_text())
    if fault == "files are gone":
        shutil.rmtree(out / runs.FOLDER)
    else:
        assert StoredIndex.from_record(manifest["dedup"].pop("index") | {"version": 0}) is None
        del manifest["dedup"]["excluded"]
    file.write_text(json.dumps(manifest))
    check(curate(source(tmp_path / "c", {"copy": half("photo1")}), out), {"small": "photo0", "copy": "photo1"})
    assert ("built again" in capsys.readouterr().err) == (fault == "files are gone")


def test_the_index_outlasts_a_takedown_and_gc_without_the_removed_image(base, out, tmp_path, capsys):
    store, key = Store(out), rows(base)["photo2"]["key"]
    pairloom.takedown(out, [key], workers=1)
    pairloom.gc(out)
    assert (files := store.names(runs.FOLDER)) and all(
        key not in store.read_table(at)["key"].to_pylist() for at in files
    )
    check(curate(source(tmp_path / "c", {"copy": half("photo1")}), out), {"small": "photo0", "copy": "photo1"})
    assert "built again" not in capsys.readouterr().err

"""A job that adds rows works on those and on what they touch, and gives what a job over all rows would."""

import os
import random
import shutil
from contextlib import contextmanager

import pytest

import pairloom
from pairloom.curation.core.store import Store
from pairloom.curation.dataset import carried
from pairloom.curation.dataset.verify import problems
from pairloom.curation.dedup.reviews import record_review
from pairloom.curation.report import totals
from pairloom.pipelines.jobs import versioning
from pairloom.pipelines.stages import clean, ingest
from tests.curation.fetching.conftest import no_proxy_from_outside  # noqa: F401
from tests.curation.fetching.web import Site, status
from tests.drawing import caption, encoded, jpeg, picture, rows, write_table
from tests.pipelines.engine.counting import CountingEngine
from tests.upkeep import in_this_process  # noqa: F401

SETTINGS = {"fetch.allow_private": True, "publish.shard_samples": 6}


@pytest.fixture(autouse=True)
def engines(monkeypatch):
    """Without Beam, whose shuffles would take most of these tests' time."""
    made = []

    @contextmanager
    def engine(store, *_):
        made.append(CountingEngine(store, 2))
        try:
            yield made[-1]
        finally:
            store.remove(made[-1].scratch)

    monkeypatch.setattr(versioning, "Engine", engine)
    return made


def curate(sources, out, settings=None, **options):
    return pairloom.curate(sources, out, settings=SETTINGS | (settings or {}), workers=1, **options)


def spy(monkeypatch, owner, name, note):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: (calls.append(note(*given)), function(*given))[1])
    return calls


@pytest.fixture
def cleaned(monkeypatch):
    """The pairs of each bundle that a job has cleaned."""
    return spy(monkeypatch, clean, "advance", int)


def drawn_image(name):
    kind, seed = name.split("-")
    sizes = {"photo": (96, 72), "large": (192, 144), "icon": (20, 20)}
    return encoded(picture(int(seed), sizes[kind])) if kind in sizes else b"?"


def drawn_rows(rng, site, seeds):
    """Exact and near copies, a placeholder that shows itself over several weeks, and rows that rules turn away."""
    names = [
        f"{kind}-{rng.choice(seeds)}" for kind in rng.choices(["photo", "large", "icon", "bad"], [8, 3, 1, 1], k=7)
    ]
    table = [(name, rng.choice([None, *map(caption, range(5))])) for name in names]
    table += [("photo-999", "".join(rng.sample("abcdefghiklmnoprstu", 9))) for _ in range(rng.randrange(5))]
    if rng.random() < 0.5:
        return [{"image": drawn_image(name), "text": text or ""} for name, text in table]
    urls = [f"/{name}/{rng.randrange(999 if name == 'photo-999' else 2)}.jpg" for name, _ in table]
    site.routes |= {
        url: drawn_image(name) if "bad" not in name else status(404) for url, (name, _) in zip(urls, table, strict=True)
    }
    return [{"url": site.url + url, "text": text or ""} for url, (_, text) in zip(urls, table, strict=True)]


def told(dataset):
    """Thumbnails aside, because a picture may be read from any of its copies."""
    report = dataset.report()
    counts = {
        name: report[name]
        for name in report.keys() - {"dataset", "created", "seconds", "duplicates", "doubtful", "examples"}
    }
    return counts, report["duplicates"]["copies"], report["doubtful"]["pairs"]


def check_against_whole_job(sources, out, cleaned, **options):
    """Gives the pairs that the job cleaned."""
    shutil.copytree(out, whole := out.with_name("whole"))
    Store(whole).remove(carried.FOLDER)
    cleaned.clear()
    expected = curate(sources, whole, **options)
    assert sum(cleaned) >= len(expected.ledger())
    cleaned.clear()
    dataset = curate(sources, out, **options)
    assert dataset.ledger() == expected.ledger() and dataset.manifest.parts == expected.manifest.parts
    assert told(dataset) == told(expected) and problems(dataset) == []
    shutil.rmtree(whole)
    return sum(cleaned)


@pytest.mark.parametrize("seed", range(int(os.environ.get("PAIRLOOM_ADDING_SEEDS", "2"))))
def test_adding_gives_what_the_whole_job_gives(tmp_path, monkeypatch, cleaned, reference, seed):
    monkeypatch.setattr(totals, "BRANCHES", 2)
    rng, out, sources = random.Random(seed), tmp_path / "out", []
    settings = {"filter.require_text": rng.random() < 0.5, "publish.max_texts": 3}
    if seed % 2:
        scores = rng.choice([{"filter.min_score": -0.28}, {"filter.top_share": 0.7}])
        settings |= {"embed.enabled": True, "embed.model": reference} | scores
    with Site() as site:
        for week in range(4):
            tables = [drawn_rows(rng, site, range(5 * week + 5)) for _ in range(rng.randrange(1, 4))]
            new = [write_table(tmp_path / f"{week}-{n}.parquet", table) for n, table in enumerate(tables)]
            sources += new
            if not week:
                held = write_table(tmp_path / "held.parquet", [{"image": drawn_image("photo-3")}])
                curate(new, out, settings, exclude=held)
                continue
            rng.choice([lambda _: None, pairloom.compact, lambda at: pairloom.gc(at, keep=1)])(out)
            assert check_against_whole_job(rng.choice([new, sources]), out, cleaned) == sum(map(len, tables))


def test_a_restored_dataset_is_added_to_until_gc_may_have_moved_its_pixels(tmp_path, cleaned):
    def add(number, seeds):
        return check_against_whole_job(write_table(tmp_path / f"{number}.parquet", rows(seeds)), out, cleaned)

    curate(write_table(tmp_path / "0.parquet", rows(range(4))), out := tmp_path / "out", {"dedup.near": False})
    pairloom.gc(out, keep=1, staging=True)
    assert [add(1, [4]), add(2, [1, 5])] == [10, 4]
    pairloom.gc(out, keep=1)
    assert add(3, [2]) == 16


def test_a_review_that_waited_for_its_image_cannot_replace_a_published_sample(tmp_path, cleaned):
    large = write_table(tmp_path / "large.parquet", [{"image": jpeg(2, (200, 150))}])
    [late] = curate(large, tmp_path / "other").samples()["sample"].to_pylist()
    small = write_table(tmp_path / "small.parquet", [{"image": jpeg(1)}])
    [early] = curate(small, tmp_path / "another").samples()["sample"].to_pylist()
    record_review(Store(out := tmp_path / "out"), early, late, True, "Ada")
    curate(small, out)
    check_against_whole_job(large, out, cleaned)
    assert pairloom.open_dataset(out).ledger()["sample"].to_pylist() == [early] * 2


def test_the_files_that_adding_touches_do_not_grow_with_the_dataset(tmp_path, monkeypatch):
    monkeypatch.setattr(totals, "BRANCHES", 2)
    counts = []
    with Site() as site:
        for size in (40, 320):
            urls = [{"url": url, "text": caption(0)} for url in site.urls(size + 5)]
            settings = {"dedup.near": False, "publish.shard_samples": 32}
            curate(write_table(tmp_path / "old.parquet", urls[:size]), out := tmp_path / f"out-{size}", settings)
            with monkeypatch.context() as patch:
                used = spy(patch, Store, "path", lambda _, name="": name)
                site.hits.clear()
                dataset = curate(write_table(tmp_path / "new.parquet", urls[size - 1 :]), out, settings)
            assert len(dataset) == size + 5 and site.image_hits().total() == 5
            counts.append(len({name for name in used if name.endswith((".parquet", ".tar", ".bin"))}))
    assert counts[1] <= counts[0] + 2


@pytest.mark.parametrize("folder", ["index", "pairs", "images", "summaries", "carried"])
def test_damage_to_what_is_carried_costs_only_the_work(tmp_path, folder):
    first = write_table(tmp_path / "a.parquet", rows(range(3)))
    curate(first, out := tmp_path / "out", {"dedup.near": False})
    for file in (out / "staging" / folder).iterdir():
        file.write_bytes(bytes(file.stat().st_size))
    dataset = curate(write_table(tmp_path / "b.parquet", rows([1, 9])), out)
    assert (len(dataset), dataset.report()["verdicts"]["merged"], problems(dataset)) == (4, 2, [])


def test_small_files_share_a_table_and_can_still_be_edited_and_removed_alone(tmp_path, monkeypatch):
    def fates(dataset):
        return dataset.ledger().select(["source", "text", "verdict", "sample", "position"])

    settings = {"dedup.near": False, "publish.shard_samples": 100}
    sources = [write_table(tmp_path / f"{n:02}.parquet", rows([2 * n, 2 * n + 1])) for n in range(20)]
    curate(sources, out := tmp_path / "out", settings)
    assert len(list((out / "staging/records").iterdir())) == 1

    write_table(sources[3], rows([50, 0, 51]))
    with monkeypatch.context() as patch:
        decoded = spy(patch, ingest, "stored_form", lambda *_: 1)
        curate(sources, out, settings)
    assert len(decoded) == 3
    removed = sources.pop(7)
    assert fates(curate([], out, settings, remove_sources=removed)) == fates(
        curate(sources, tmp_path / "new", settings)
    )


def test_a_job_is_at_most_four_pipelines_whatever_is_switched_on(tmp_path, engines, small_default_models):
    (tmp_path / "concepts.txt").write_text("boat\n")
    settings = {
        "filter.top_share": 0.9,
        "prune.similarity": 0.999,
        "content.prompts": "a spider",
        "content.threshold": 0.99,
    }
    settings |= {"balance.concepts": tmp_path / "concepts.txt", "fetch.per_host": 1}
    with Site() as site:
        urls = [{"url": url, "text": caption(number)} for number, url in enumerate(site.urls(9))]
        first, held = write_table(tmp_path / "a.parquet", urls[:5]), write_table(tmp_path / "held.parquet", urls[4:5])
        dataset = curate(first, out := tmp_path / "out", settings, embed=True, regions=True, exclude=held)
        curate(write_table(tmp_path / "b.parquet", urls[5:7]), out)
        pairloom.takedown(out, dataset.samples()["sample"][0].as_py(), workers=1)
        curate(write_table(tmp_path / "c.parquet", urls[7:8]), out)
        assert curate(write_table(first, urls[8:] + urls[:3]), out, {"filter.top_share": 0.8}).version == 4
    assert [engine.pipelines for engine in engines] == [4, 4, 4, 4]

import json
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pairloom
from pairloom.cli.main import main
from pairloom.curation.core.store import Store
from pairloom.curation.core.uploads import Upload
from pairloom.curation.dataset.manifest import versions
from pairloom.curation.dataset.verify import problems
from pairloom.pipelines.jobs import curate as curate_job
from tests import commands
from tests.curation.fetching.conftest import no_proxy_from_outside  # noqa: F401
from tests.curation.fetching.web import Site
from tests.detectors import save_detector
from tests.drawing import encoded, jpeg, write_table
from tests.traces import COPIES, LATER, PHOTO, SECRET, others, row, traces
from tests.upkeep import (
    files_of,
    in_this_process,  # noqa: F401
    run_on,
)


def curate(sources, out, settings=None, **options):
    return pairloom.curate(sources, out, settings=settings, workers=1, **options)


def build(folder, settings, **options):
    """Two versions. The first has a merged copy and a dropped one, and the second adds an exact copy."""
    copies = [row(*copy) for copy in COPIES.items()]
    odd = [row("dot", encoded(Image.new("RGB", (1, 1)))), row("broken", b"?"), row("twin", jpeg(1))]
    monday = write_table(folder / "monday.parquet", [*others(range(5)), copies[0], *copies[2:], *odd])
    curate(monday, folder / "dataset", {"filter.min_side": 64} | settings, **options)
    curate(write_table(folder / "tuesday.parquet", [copies[1], *others(range(5, 8))]), folder / "dataset")
    return folder / "dataset"


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return build(tmp_path_factory.mktemp("plain"), {})


@pytest.fixture
def out(plain, tmp_path):
    return shutil.copytree(plain, tmp_path / "dataset")


def ledgers(out):
    datasets = [pairloom.open_dataset(out, version) for version in versions(Store(out))]
    assert [problem for dataset in datasets for problem in problems(dataset)] == []
    return [{row["id"]: row for row in dataset.ledger().to_pylist()} for dataset in datasets]


def taken_down(ledger, reason="takedown"):
    gone = [row for row in ledger.values() if row["reason"] == reason]
    assert {(row["verdict"], row["text"], row["sample"], row["extra"]) for row in gone} <= {("dropped", *[None] * 3)}
    return {row["id"] for row in gone}


def test_nothing_is_left_in_any_stored_byte_and_nothing_comes_back(tmp_path, reference):
    models = {"embed.model": reference, "regions.model": str(save_detector(tmp_path / "detector"))}
    out = build(tmp_path, models | {"regions.min_score": 0.01}, embed=True, regions=True)
    before, old = ledgers(out), pairloom.open_dataset(out)
    key, spared = before[1]["original"]["key"], before[1]["other-1"]["key"]
    run = run_on(old, tmp_path / "run", {1: (spared, "A boat"), 3: (key, f"A {SECRET}")}, checkpoints=[2, 4])
    vectors, regions = ({*table.to_pydict()["sample"]} for table in (old.embeddings(), old.regions()))
    (vector,) = (row["image_embedding"] for row in old.embeddings().to_pylist() if row["sample"] == key)
    vector, kept_regions = (
        [np.float16(vector).tobytes()],
        [at for at in old.regions().to_pylist() if at["sample"] != key],
    )
    assert key in vectors & regions and traces(run.url) == {"selections"}
    assert traces(out, vector) >= {"shards", "reports", "tables/embeddings", "tables/regions", "tables/ledger"} | {
        f"staging/{kind}"
        for kind in ("remainders", "records", "texts", "pairs", "embeddings", "detections", "summaries")
    }

    untouched = files_of(out)
    planned = pairloom.takedown(out, "mirrored", dry_run=True)
    assert files_of(out) == untouched and traces(run.url)
    done = json.loads(commands.run("takedown", out, "--json", "mirrored", "--workers=1").stdout)
    assert done == planned | {"dry_run": False} and SECRET not in json.dumps(done)
    assert (done["samples"], done["pairs"], done["versions"]) == ([key], 4, [1, 2])
    assert done["runs"] == [{"run": run.url, "steps": [3], "checkpoints": [4]}]
    assert traces(out, vector) == traces(run.url) == set()
    assert pairloom.explain(run, key)["training"]["last_step"] == 3

    after, new = ledgers(out), pairloom.open_dataset(out)
    assert [taken_down(ledger) for ledger in after] == [set(COPIES) - {"exact"}, set(COPIES)]
    assert all(after[n][name] == row for n in (0, 1) for name, row in before[n].items() if name not in COPIES)
    assert new.regions().to_pylist() == kept_regions and len(new.embeddings()) == len(new) == len(old) - 1
    assert new.manifest.identity == old.manifest.identity

    # Read again from the start, as after an edit.
    (tmp_path / "monday.parquet").touch()
    again = curate(tmp_path / "monday.parquet", out)
    assert again.ledger() == new.ledger() and traces(out, vector) == set()
    for name in ("samples", "verdicts", "reasons", "languages", "sources", "histograms"):
        assert new.report()[name] == again.report()[name]
    assert pairloom.takedown(out, key)["runs"] == done["runs"]


def test_new_copies_are_held_out_without_the_pixels_and_an_example_needs_no_staging(out, tmp_path):
    pairloom.gc(out, staging=True)
    (example := tmp_path / "from-the-letter.jpg").write_bytes(encoded(PHOTO.resize((180, 135))))
    assert len(pairloom.takedown(out, example)["samples"]) == 1 and traces(out) <= {"tables/ledger", "reports"}
    later = [row(*copy) for copy in LATER.items()] + others(range(20, 23))
    curate(write_table(tmp_path / "later.parquet", later), out)
    newest = ledgers(out)[-1]
    # Without its pixels, the takedown could not find the copy that had been dropped for its size.
    assert taken_down(newest) == set(COPIES) - {"too-small"} and newest["other-20"]["verdict"] == "kept"
    assert taken_down(newest, "takedown_suspect") == set(LATER)
    assert "staging/remainders" in traces(out) and "shards" not in traces(out)
    held, *_ = (pair for pair in pairloom.doubtful_pairs(out) if pair["key"] == newest["smaller"]["key"])
    pairloom.review(out, held["key"], held["other"], same=True)
    # The first one's pixels show that the others are copies too.
    assert taken_down(ledgers(out)[-1]) == {*COPIES, *LATER} - {"too-small"} and pairloom.doubtful_pairs(out) == []
    pairloom.takedown(out, "too-small")
    assert traces(out) == set()


def test_a_url_or_host_is_removed_with_its_unmerged_copies_and_never_requested_again(tmp_path):
    settings = {"fetch.allow_private": True, "dedup.near": False}
    with Site({f"/{name}": image for name, image in (COPIES | LATER).items()}) as site, Site() as blocked:

        def crawl(name, paths, elsewhere):
            urls = {path: f"{site.url}/{path}" for path in paths}
            urls |= {path: f"http://localhost:{blocked.server_port}/{path}" for path in elsewhere}
            table = write_table(tmp_path / name, [row(*named) for named in urls.items()])
            curate(table, tmp_path / "out", settings)
            return ledgers(tmp_path / "out")[-1]

        assert len(crawl("a.parquet", ["original", "mirrored", "1.jpg"], ["2.jpg"])) == 4
        assert "staging/records" in traces(tmp_path / "out")
        pairloom.takedown(tmp_path / "out", [f"{site.url}/original", f"{site.url}/9.jpg"], hosts="LOCALHOST")
        assert traces(tmp_path / "out") == set()
        ledger = crawl("b.parquet", ["mirrored", "smaller", "9.jpg", "3.jpg"], ["4.jpg"])
        assert taken_down(ledger) == {"original", "mirrored", "2.jpg", "4.jpg", "9.jpg"}
        assert taken_down(ledger, "takedown_suspect") == {"smaller"}
        assert all(folder.startswith("staging/") for folder in traces(tmp_path / "out"))
        pairloom.takedown(tmp_path / "out", "smaller")
        assert traces(tmp_path / "out") == set()
        assert dict(site.image_hits()) == {
            f"/{path}": 1 for path in ("original", "mirrored", "smaller", "1.jpg", "3.jpg")
        }
        assert dict(blocked.image_hits()) == {"/2.jpg": 1}


@pytest.mark.parametrize("writes", [2, 9, 17])
def test_a_takedown_that_dies_is_finished_by_the_next_command(out, monkeypatch, writes):
    commit, written = Upload.commit, count()

    def dying(upload, name, **options):
        if not name.startswith(("staging/jobs", "leases/lock")) and next(written) >= writes + 2:
            raise OSError("the power went")
        return commit(upload, name, **options)

    with monkeypatch.context() as patch, pytest.raises((OSError, pairloom.PairloomError), match="power"):
        patch.setattr(Upload, "commit", dying)
        pairloom.takedown(out, "original", workers=1)
    assert len(ledgers(out)) == 2
    {2: lambda: curate([], out), 9: lambda: pairloom.gc(out)}.get(writes, lambda: pairloom.takedown(out, "original"))()
    assert traces(out) == set() and taken_down(ledgers(out)[1]) == set(COPIES)


@pytest.mark.parametrize("stage", ["keep_out", "store_report"])
def test_a_job_that_is_running_does_not_undo_a_takedown(out, tmp_path, monkeypatch, stage):
    real, results = getattr(curate_job, stage), []

    def overtaken(*arguments):
        if not results:
            with pytest.raises(pairloom.PairloomError, match="a job is writing"):
                pairloom.gc(out)
            results.append(pairloom.takedown(out, "original"))
        return real(*arguments)

    monkeypatch.setattr(curate_job, stage, overtaken)
    curate(write_table(tmp_path / "later.parquet", [row("smaller", LATER["smaller"]), *others([20])]), out)
    newest = ledgers(out)[2]
    assert results[0]["running_jobs"] == 1 and traces(out) == set()
    assert taken_down(newest) == {*COPIES, "smaller"} and newest["other-20"]["verdict"] == "kept"


def test_a_name_that_is_unknown_or_ambiguous_removes_nothing(out, tmp_path):
    curate(write_table(tmp_path / "more.parquet", [row("other-1", jpeg(30))]), out)
    before = files_of(out)
    for names, message in [(["original", "example.org"], "goes after --host"), (["other-1"], "stands for 2 images")]:
        with pytest.raises(pairloom.PairloomError, match=message):
            pairloom.takedown(out, names)
    for mistake in ({}, {"names": [""]}, {"hosts": ["not a host"]}):
        with pytest.raises(pairloom.UsageError):
            pairloom.takedown(out, **mistake)
    assert files_of(out) == before and not list(Path(out).glob("takedowns/*"))


def test_takedown_finds_what_explain_finds_and_never_calls_a_near_miss_done(tmp_path, capsys, monkeypatch):
    out, settings = tmp_path / "out", {"fetch.allow_private": True, "dedup.near": False}
    paths = ["a/1.jpg", "b/1.jpg", "2.jpg?size=640", "3.jpg", "caf%C3%A9.jpg", "5.jpg", "6.jpg", "7.jpg?v=1"]

    def run(command, *arguments):
        status = main([command, str(out), *arguments, "--json"])
        return status, json.loads(capsys.readouterr().out)

    with Site({f"/{path}": jpeg(seed) for seed, path in enumerate(paths)}) as site:
        url = site.url
        curate(
            write_table(tmp_path / "a.parquet", [row(path, f"{url}/{path}") | {"id": f"row-{path}"} for path in paths]),
            out,
            settings,
        )
        before = files_of(out)
        near = {f"{url}/2.jpg": [f"{url}/2.jpg?size=640"]}
        assert run("takedown", f"{url}/2.jpg", "3.jpg") == (1, {"removed": False, "near_misses": near})
        assert run("explain", f"{url}/2.jpg") == (1, {"near_misses": near})
        assert run("takedown", "2.jpg")[1]["near_misses"] == {"2.jpg": [f"{url}/2.jpg?size=640"]}
        for command in (["takedown", "1.jpg"], ["review", "1.jpg", "3.jpg", "same"]):
            assert run(*command)[1]["candidates"] == {"1.jpg": [f"{url}/a/1.jpg", f"{url}/b/1.jpg"]}
        monkeypatch.chdir(tmp_path)
        Path("6.jpg").write_bytes(jpeg(50))
        assert run("takedown", "6.jpg")[1]["candidates"] == {"6.jpg": [str(tmp_path / "6.jpg"), f"{url}/6.jpg"]}
        assert files_of(out) == before

        status, done = run("takedown", f"{url}/2.jpg", *near[f"{url}/2.jpg"], "3.jpg", f"{url.upper()}/café.jpg#top ")
        assert (status, len(done["samples"]), done["not_found"], done["near_misses"]) == (0, 3, [f"{url}/2.jpg"], {})
        status, done = run("takedown", f"{url}/7.jpg", "--exact")
        assert (status, done["removed"], done["near_misses"]) == (0, False, {f"{url}/7.jpg": [f"{url}/7.jpg?v=1"]})
        assert main(["takedown", str(out), f"{url}/8.jpg"]) == 0 and "Nothing was removed" in capsys.readouterr().out

        later = {"two": f"{url}/2.jpg", "seven": f"{url}/%37.jpg", "eight": f"{url}/x/../8.jpg#top"}
        hits = dict(site.image_hits())
        curate(write_table(tmp_path / "b.parquet", [row(*named) for named in later.items()]), out)
        assert taken_down(ledgers(out)[-1]) == {*later, *(f"row-{path}" for path in paths[2:5])}
        assert dict(site.image_hits()) == hits
        # The file name now fits a blocked row, which is not the image that the dataset still holds.
        curate(write_table(tmp_path / "c.parquet", [row("plain", f"{url}/7.jpg")]), out)
        assert run("takedown", "7.jpg") == (1, {"removed": False, "near_misses": {"7.jpg": [f"{url}/7.jpg?v=1"]}})

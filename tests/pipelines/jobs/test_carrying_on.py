"""A published sample leaves only because its row, a rule or a person said so."""

import json
import shutil

import pyarrow.compute as pc
import pytest
from PIL import Image

import pairloom
from pairloom.cli.main import main
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import Source
from pairloom.curation.dataset.verify import problems
from pairloom.curation.sources.settings import SourceSettings
from pairloom.pipelines.jobs.source_changes import kept_sources, source_list
from tests.curation.fetching.web import Site
from tests.drawing import caption, encoded, jpeg, rows, write_table
from tests.traces import COPIES, others, row
from tests.upkeep import in_this_process  # noqa: F401


def curate(sources, out, settings=None, **options):
    dataset = pairloom.curate(sources, out, settings={"dedup.near": False} | (settings or {}), workers=1, **options)
    assert problems(dataset) == []
    return dataset


def keys(dataset):
    return set(dataset.samples()["sample"].to_pylist())


def table_of_files(folder, seeds):
    (folder / "images").mkdir(parents=True)
    for seed in seeds:
        (folder / f"images/{seed}.jpg").write_bytes(jpeg(seed))
    lines = (json.dumps({"image": f"images/{seed}.jpg", "text": caption(seed)}) for seed in seeds)
    (folder / "list.jsonl").write_text("\n".join(lines))
    return folder / "list.jsonl"


def test_without_staging_and_sources_every_verdict_stands_and_the_dataset_grows(tmp_path, reference, monkeypatch):
    odd = [row("broken", b"?"), row("twin", jpeg(1)), row("icon", jpeg(70, (20, 20)))]
    odd += [row("flat", encoded(Image.new("RGB", (64, 64)))), row("named", jpeg(71)) | {"text": "IMG_0042.jpg"}]
    table = [*others(range(24)), *(row(*copy) for copy in COPIES.items()), *odd]
    settings = {"dedup.near": True, "embed.model": reference, "filter.top_share": 0.9}
    first = curate(source := write_table(tmp_path / "a.parquet", table), out := tmp_path / "out", settings, embed=True)
    assert {"near_duplicate", "exact_duplicate", "low_score", "blank_image"} <= first.report()["reasons"].keys()
    source.unlink()
    pairloom.gc(out, keep=1, staging=True)

    with monkeypatch.context() as patch:
        patch.setattr("pairloom.curation.models.encoder.Encoder.jpegs", None)
        assert pairloom.curate([], out, workers=1).version == 1
    settings = {"filter.top_share": None}
    second = pairloom.curate(write_table(tmp_path / "b.parquet", rows([90])), out, settings=settings, workers=1)
    assert problems(second) == [] and keys(first) < keys(second) and len(second) == len(first) + 1
    assert second.ledger().slice(0, len(table)) == first.ledger()
    assert second.report()["vanished_sources"] == ["a.parquet"]


def test_looser_rules_read_a_restored_source_again_or_say_that_its_pixels_are_lost(tmp_path):
    sources = [write_table(tmp_path / f"{n}.parquet", [*rows([n]), row("icon", jpeg(9 + n, (40, 40)))]) for n in (0, 1)]
    curate(sources, out := tmp_path / "out", {"filter.min_side": 50})
    pairloom.gc(out, keep=1, staging=True)
    sources[1].unlink()
    (tmp_path / "rule.py").write_text("def keep(pair):\n    return pair.image.width > 8\n")
    ledger = curate([], out, {"filter.min_side": 32, "filter.function": f"{tmp_path}/rule.py:keep"}).ledger()
    assert ledger.filter(pc.field("id") == "icon")["reason"].to_pylist() == [None, "pixels_lost"]


def test_links_that_die_after_staging_is_gone_cost_no_sample_and_no_request(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    asked, private, out = [], {"fetch.allow_private": True}, tmp_path / "out"
    with Site() as site:
        site.routes |= {f"/{n}.jpg": jpeg(n) for n in range(12)}
        table = [{"url": f"{site.url}/{n}.jpg", "text": caption(n)} for n in range(12)]
        first = curate(source := write_table(tmp_path / "a.parquet", table), out, private)
        site.routes |= dict.fromkeys(
            site.routes.keys() - {"/robots.txt"}, lambda request: (asked.append(1), request.send(b"", 403))
        )
        pairloom.gc(out, keep=1, staging=True)
        assert curate(source, out, private).version == 1
        table[0]["text"] = "A corrected caption"
        for _ in range(2):
            second = curate(write_table(source, table), out, private)
        assert (keys(second), second.version, asked) == (keys(first), 2, [])
        assert second.ledger()["text"][0].as_py() == "A corrected caption"
        # Other pixels need other downloads, and those fail.
        third = curate([], out, private | {"image.short_side": 48})
        assert keys(third) == keys(first) and "12 http_403" in " ".join(third.report()["notes"])


def test_a_few_missing_files_stay_and_an_emptied_folder_publishes_nothing(tmp_path, capsys):
    first = curate(source := table_of_files(tmp_path / "in", range(12)), out := tmp_path / "out")
    (tmp_path / "in/images/3.jpg").unlink()
    assert curate(source, out).version == 1 and "1 file_missing" in capsys.readouterr().err
    for seed in range(4, 12):
        (tmp_path / f"in/images/{seed}.jpg").unlink()
    assert main(["curate", str(source), "--out", str(out), "--workers=1"]) == 1
    assert "9 of the 12 image files" in capsys.readouterr().err and keys(curate([], out)) == keys(first)
    assert len(curate(source, out, allow_loss=True)) == 3


@pytest.mark.parametrize("content", [b"", jpeg(99)], ids=["emptied", "replaced by one notice"])
def test_losing_much_without_an_edit_needs_the_users_word(tmp_path, content):
    curate(source := table_of_files(tmp_path / "in", range(12)), out := tmp_path / "out")
    for seed in range(6):
        (tmp_path / f"in/images/{seed}.jpg").write_bytes(content)
    with pytest.raises(pairloom.PairloomError, match="6 of 12 samples would be lost"):
        curate(source, out)
    assert curate(source, out, allow_loss=True).report()["changes"]["samples_removed"] == 6


@pytest.mark.parametrize("folder", ["forwarding", "records", "screened", "done/ingest", "embeddings"])
def test_a_damaged_staging_file_is_made_again(tmp_path, reference, folder):
    source, out = write_table(tmp_path / "a.parquet", rows(range(6))), tmp_path / "out"
    first = curate(source, out, {"embed.model": reference}, embed=True)
    source.unlink()
    file = min(path for path in (out / "staging" / folder).rglob("*.*"))
    file.write_bytes(bytes(file.stat().st_size))
    second = curate([], out, {"filter.languages": "en"} if folder != "screened" else {"publish.max_texts": 1})
    assert keys(second) == keys(first) and {len(texts) for texts in second.samples()["texts"].to_pylist()} == {1}


def test_sources_are_listed_moved_and_removed(tmp_path, capsys):
    old, out = tmp_path / "old", tmp_path / "out"
    other = write_table(tmp_path / "other.parquet", rows([7]))
    first = curate([table_of_files(old, range(3)), other], out)
    shutil.move(old, new := tmp_path / "new")
    assert main(["curate", "--out", str(out), "--workers=1"]) == 0
    assert f"No longer there: {old}/list.jsonl" in capsys.readouterr().err
    assert [(at["pairs"], at["vanished"]) for at in pairloom.list_sources(out)] == [(3, True), (2, False)]

    assert main(["curate", "--out", str(out), "--workers=1", "--move-source", str(old), str(new)]) == 0
    moved = pairloom.open_dataset(out)
    assert keys(moved) == keys(first) and moved.ledger()["origin"][0].as_py() == f"{new}/images/0.jpg"
    assert len(moved.ledger()) == 5 and len(curate([], out, remove_sources=new)) == 1
    with pytest.raises(pairloom.UsageError, match="is not a source"):
        curate([], out, remove_sources=new)


def test_an_evaluation_image_stays_out_after_its_link_its_list_and_staging_are_gone(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Site({"/held.jpg": jpeg(1)}) as site:
        held = write_table(tmp_path / "held.parquet", [{"url": f"{site.url}/held.jpg"}])
        source = write_table(tmp_path / "a.parquet", rows([0]))
        curate(source, out := tmp_path / "out", {"fetch.allow_private": True}, exclude=held)
    held.unlink()
    pairloom.gc(out, keep=1, staging=True)
    assert curate(write_table(tmp_path / "b.parquet", rows([1])), out).report()["reasons"] == {"eval_overlap": 2}


def test_adding_a_source_reads_no_vector_of_the_others(tmp_path, reference, monkeypatch):
    curate(
        write_table(tmp_path / "0.parquet", rows([0])), out := tmp_path / "out", {"embed.model": reference}, embed=True
    )
    curate(write_table(tmp_path / "1.parquet", rows([1])), out)
    (old,), read, read_table = pairloom.open_dataset(out, 1).manifest.parts[0].segments, [], Store.read_table
    monkeypatch.setattr(
        Store, "read_table", lambda store, name, *more: (read.append(name), read_table(store, name, *more))[1]
    )
    assert len(curate(write_table(tmp_path / "2.parquet", rows([2])), out).embeddings()) == 3
    assert {old in name for name in read if name.startswith("staging/embeddings")} == {False}


def test_a_web_source_whose_name_held_a_secret_is_carried_on_without_it():
    old = "https://lists.test/a.csv?jwt=hunter2"
    (new,) = kept_sources([old], {}, []).values()
    source = Source.model_construct(location=old, settings={})
    wanted = source_list([source], {old: new}, [], SourceSettings())
    assert "hunter2" not in new
    assert not wanted.named
    assert wanted.carried_over({old: source})[new].location == new


def test_a_column_setting_must_fit_one_source_and_a_glob_counts_what_it_skips(tmp_path):
    (folder := tmp_path / "in").mkdir()
    write_table(folder / "a.parquet", [{"image": jpeg(1), "blurb": caption(1)}])
    write_table(folder / "b.parquet", [{"image": jpeg(2)}])
    (folder / "Thumbs.db").write_bytes(b"\0")
    with pytest.raises(pairloom.UsageError, match="captoins"):
        curate(f"{folder}/*", tmp_path / "out", {"source.text_columns": ["captoins"]})
    assert not (tmp_path / "out/staging").exists()
    report = curate(f"{folder}/*", tmp_path / "out", {"source.text_columns": ["blurb"]}).report()
    assert (report["samples"], report["samples_without_text"], sum(report["unused_files"].values())) == (2, 1, 1)

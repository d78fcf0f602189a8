import json
import shutil
from functools import partial
from pathlib import Path

import pytest
import webdataset
from hypothesis import given, settings
from hypothesis import strategies as st

import pairloom
from pairloom.cli.main import main
from pairloom.curation.dataset.verify import problems
from pairloom.pipelines.jobs.compact import even_groups
from tests.drawing import jpeg, rows, write_table
from tests.upkeep import (
    files_of,
    in_this_process,  # noqa: F401
    run_on,
)


def curate(sources, out, settings=None):
    return pairloom.curate(sources, out, settings={"dedup.near": False} | (settings or {}), workers=1)


def test_gc_frees_only_what_no_kept_version_or_unfinished_run_needs(tmp_path, capsys):
    out, source = tmp_path / "out", tmp_path / "a.parquet"
    datasets = [curate(write_table(source, rows(range(10 * n, 10 * n + 3))), out) for n in range(4)]
    pixels = [dataset.jpegs(dataset.samples())[0] for dataset in datasets]
    run_on(datasets[0], tmp_path / "finished", {}, checkpoints=[4])
    unfinished = run_on(datasets[1], tmp_path / "unfinished", {}, checkpoints=[2])
    before = files_of(out)
    assert main(["gc", str(out), "--keep=1", "--dry-run", "--json"]) == 0
    assert files_of(out) == before

    result = pairloom.gc(out, keep=1)
    after = files_of(out)
    assert result == json.loads(capsys.readouterr().out) | {"dry_run": False}
    assert (result["versions_kept"], result["unfinished_runs"]) == ([2, 4], {unfinished.url: 2})
    assert result["bytes"] == sum(len(before[name]) for name in before.keys() - after.keys() if "versions/" not in name)
    assert [sum(image in content for content in after.values()) for image in pixels] == [0, 1, 0, 1]
    assert problems(datasets[1]) == problems(datasets[3]) == []

    source.unlink()
    assert curate([], out).version == 4
    shutil.rmtree(unfinished.url)
    assert pairloom.gc(out, keep=1, staging=True, forget_runs=unfinished.url)["versions_kept"] == [4]
    assert problems(datasets[3]) == [] and not any(name.startswith("staging") for name in files_of(out))
    with pytest.raises(pairloom.UsageError, match="--keep 0"):
        pairloom.gc(out, keep=0)


def test_compact_evens_shards_refreshes_their_texts_and_is_not_undone(tmp_path):
    out, small = tmp_path / "out", {"id": "small", "image": jpeg(99, (20, 20)), "captions": []}
    first = [write_table(tmp_path / f"{n}.parquet", rows(range(3 * n, 3 * n + 3))) for n in range(3)]
    # Files that arrive together share a segment, which `compact` never divides.
    for source in first:
        curate(source, out)
    again = {"id": "again", "image": jpeg(1), "captions": [{"text": "seen again on Tuesday", "lang": "en"}]}
    uneven = curate(write_table(tmp_path / "3.parquet", [*rows(range(9, 12)), again, small]), out)
    assert [part.sample_count for part in uneven.manifest.parts] == [3, 3, 3, 3]

    even = pairloom.compact(out, shard_samples=6)
    assert [part.sample_count for part in even.manifest.parts] == [6, 6] and problems(even) == []
    assert even.ledger() == uneven.ledger() and even.report()["version"] == even.version == 5
    in_tars = {at["__key__"]: json.loads(at["json"]) for at in webdataset.WebDataset(even.shards, shardshuffle=False)}
    for sample in uneven.samples().to_pylist():
        assert [text["text"] for text in in_tars[sample["sample"]]["texts"]] == [at["text"] for at in sample["texts"]]
    assert pairloom.compact(out).version == curate([], out).version == 5


def test_compact_keeps_each_embedding_with_its_sample_and_needs_no_staging(embedded, tmp_path):
    out = shutil.copytree(embedded.url, tmp_path / "out", ignore=shutil.ignore_patterns("staging"))
    assert main(["compact", str(out), "--shard-samples=100"]) == 0
    compacted = pairloom.open_dataset(out)
    assert len(compacted.shards) == 2 and problems(compacted) == []
    assert compacted.embeddings().sort_by("sample") == embedded.embeddings().sort_by("sample")
    assert sorted(compacted.jpegs(compacted.samples())) == sorted(embedded.jpegs(embedded.samples()))


@settings(derandomize=True, database=None, deadline=None)
@given(st.dictionaries(st.text("abc", max_size=3), st.integers(0, 50), min_size=1), st.integers(1, 6))
def test_groups_differ_by_no_more_than_the_largest_segment(sizes, count):
    groups = even_groups(sizes, count)
    loads = [sum(sizes[segment] for segment in group) for group in groups]
    assert sorted(segment for group in groups for segment in group) == sorted(sizes)
    assert max(loads) - min(loads) <= max(sizes.values())


def test_the_users_own_files_in_the_datasets_folder_stay(tmp_path):
    theirs = ["shards/00000.tar", "reports/q3.html", "tables/a.parquet", "dedup/notes.txt", "staging/images/a.jpg"]
    for name in theirs:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("theirs")
    curate(write_table(tmp_path / "a.parquet", rows(range(3))), tmp_path)
    pairloom.takedown(tmp_path, "row-1", workers=1)
    pairloom.gc(tmp_path, keep=1, staging=True)
    assert all((tmp_path / name).exists() for name in theirs)


def test_a_damaged_image_is_never_read_or_copied_and_curate_restores_a_deleted_shard(tmp_path):
    dataset = curate(write_table(tmp_path / "a.parquet", rows(range(3))), out := tmp_path / "out")
    samples, shard = dataset.samples(), Path(dataset.shards[0])
    content = bytearray(shard.read_bytes())
    content[samples["offset"][0].as_py() + 900] ^= 1
    shard.write_bytes(content)
    removing = partial(pairloom.takedown, out, samples["sample"][1].as_py(), workers=1)
    for reading in (partial(dataset.jpegs, samples), partial(pairloom.compact, out, workers=1), removing):
        with pytest.raises(pairloom.PairloomError, match=f"{shard.name} is damaged"):
            reading()
    shard.unlink()
    assert curate([], out).version == 1 and problems(dataset) == []
    assert removing()["pairs"] == 2

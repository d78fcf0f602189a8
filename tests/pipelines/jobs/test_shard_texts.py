"""What other trainers read in the tars is what the version says, and no more."""

import json
from collections import Counter
from pathlib import Path

import pytest
import webdataset

import pairloom
from pairloom.curation.dataset import parts, sharing
from pairloom.curation.dataset.verify import problems
from tests.drawing import jpeg, rows, write_table
from tests.upkeep import files_of, in_this_process  # noqa: F401


def curate(sources, out, settings=None):
    return pairloom.curate(sources, out, settings={"dedup.near": False} | (settings or {}), workers=1)


def in_tars(dataset):
    return b"".join(Path(shard).read_bytes() for shard in dataset.shards)


def test_tars_lose_what_is_corrected_or_dropped_and_gained_texts_wait(tmp_path):
    table, source, out = [at | {"note": "first"} for at in rows(range(4))], tmp_path / "a.parquet", tmp_path / "out"
    table[0]["captions"][0]["text"] = "A mistaken caption"
    assert b"mistaken" in in_tars(curate(write_table(source, table), out))
    table[0]["captions"][0]["text"] = "A corrected caption"
    assert b"mistaken" not in in_tars(curate(write_table(source, table), out))
    assert b"first" not in in_tars(curate(write_table(source, [at | {"note": "second"} for at in table]), out))
    english = curate([], out, {"filter.languages": "en"})
    assert b"ein Boot" not in in_tars(english) and problems(english) == []

    again = [{"image": jpeg(1), "text": "seen again on Tuesday", "lang": "en"}]
    gained = curate(write_table(tmp_path / "b.parquet", again), out)
    assert (gained.shards, gained.report()["waiting_texts"], problems(gained)) == (english.shards, 1, [])
    compacted = pairloom.compact(out, workers=1)
    assert b"Tuesday" in in_tars(compacted) and compacted.report()["waiting_texts"] == 0


def test_verify_finds_a_tar_that_holds_a_dropped_text_and_compact_mends_it(tmp_path, monkeypatch):
    first = curate(write_table(tmp_path / "a.parquet", rows(range(4))), out := tmp_path / "out")
    # As format 1 shared them.
    shard = sharing.Shard(first.manifest.parts[0].shard, first.samples()["offset"])
    monkeypatch.setattr(parts, "shared_shard", lambda *_: shard)
    curate([], out, {"filter.languages": "en"})
    with pytest.raises(pairloom.PairloomError, match="has dropped, in 4 of its samples"):
        pairloom.verify(out)
    assert problems(pairloom.compact(out, workers=1)) == []


def test_the_txt_files_have_the_datasets_mix_of_languages(tmp_path):
    langs = ["en", "en", "de", "fr"]
    captions = [{"text": f"{lang} harbour {n}", "lang": lang} for n, lang in enumerate(langs)]
    table = [{"image": jpeg(seed, (32, 32)), "captions": captions} for seed in range(400)]
    shards = curate(write_table(tmp_path / "a.parquet", table), tmp_path / "out").shards
    found = Counter(sample["txt"][:2].decode() for sample in webdataset.WebDataset(shards, shardshuffle=False))
    assert found == pytest.approx({"en": 200, "de": 100, "fr": 100}, abs=30)


def test_shards_and_reports_name_no_folder_above_the_source(tmp_path):
    home = tmp_path / "private-name"
    for name, content in {"photos/cats/1.jpg": jpeg(1), "photos/cats/2.jpg": jpeg(1), "photos/3.jpg": b"?"}.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_bytes(content)
    (outside := tmp_path / "4.jpg").write_bytes(jpeg(4))
    table = [{"image": str(at), "id": f"{home}/a", "was": f"{home}/b"} for at in (outside, home / "gone.jpg")]
    curate([home / "photos", write_table(home / "a.parquet", table)], out := home / "out")
    (hosts := home / "hosts.txt").write_text("example.org")
    dataset = curate([], out, {"filter.blocked_hosts": f"@{hosts}"})
    travelling = {name: at for name, at in files_of(out).items() if name.startswith(("shards", "reports"))}
    assert [name for name, at in travelling.items() if b"private-name" in at or tmp_path.name.encode() in at] == []
    origins = {json.loads(at["json"])["origin"] for at in webdataset.WebDataset(dataset.shards, shardshuffle=False)}
    assert origins == {"photos/cats/1.jpg", "4.jpg"}

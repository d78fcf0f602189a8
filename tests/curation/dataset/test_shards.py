import json
import os
import shutil
import subprocess
import sys
import tarfile

import duckdb
import pyarrow as pa
import pytest
import webdataset
from hypothesis import given, settings
from hypothesis import strategies as st

import pairloom
from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset.packs import image_key
from pairloom.curation.dataset.paths import SourcePaths
from pairloom.curation.dataset.schemas import SAMPLES
from pairloom.curation.dataset.shard_checks import holds_images, stale_texts
from pairloom.curation.dataset.shards import write_shard
from pairloom.curation.dataset.verify import problems

FIELDS = ("key", "texts", "source", "origin", "width", "height", "id", "extra")
WORDS = st.text('a"\\/\n\x00\x1f\x7f é写😀', max_size=300)
SAMPLE = st.fixed_dictionaries(
    {
        "texts": st.lists(
            st.fixed_dictionaries({"text": WORDS, "lang": st.just("en"), "kind": st.sampled_from(["alt", "ocr"])}),
            max_size=3,
        ),
        "source": WORDS.map("x{}".format),
        "origin": WORDS.map("x{}".format),
        "width": st.integers(1, 9999),
        "height": st.integers(1, 9999),
        "id": st.none() | WORDS,
        "extra": st.dictionaries(WORDS, WORDS, max_size=1),
    }
)


def drawn(key, texts):
    captions = [text["text"] for text in texts if text["kind"] != "ocr"] or [""]
    return captions[int(key[:8], 16) % len(captions)]


@settings(derandomize=True, max_examples=40, database=None, deadline=None)
@given(st.lists(st.tuples(SAMPLE, st.binary(min_size=1, max_size=1100)), min_size=1, max_size=4))
def test_shard_is_what_tarfile_and_json_write(tmp_path_factory, samples):
    store, expected, rows = Store(tmp_path_factory.getbasetemp() / "tars"), b"", []
    for sample, jpeg in samples:
        sample = sample | {"key": image_key(jpeg)}
        caption = drawn(sample["key"], sample["texts"])
        texts = [{name: text[name] for name in ("text", "lang", "kind")} for text in sample["texts"]]
        described = json.dumps(
            dict.fromkeys(FIELDS) | sample | {"texts": texts}, ensure_ascii=False, separators=(",", ":")
        )
        for suffix, content in {"jpg": jpeg, "txt": caption.encode(), "json": described.encode()}.items():
            header = tarfile.TarInfo(f"{sample['key']}.{suffix}")
            header.size = len(content)
            expected += header.tobuf(tarfile.USTAR_FORMAT) + content + bytes(-len(content) % 512)
        stored = {"sample": sample["key"], "shard": store.put("packs", "", jpeg).path, "offset": 0, "length": len(jpeg)}
        rows.append(sample | stored | {"extra": json.dumps(sample["extra"]) if sample["extra"] else None})
    table = pa.Table.from_pylist(rows, SAMPLES)
    shard, offsets = write_shard(store, table.append_column("pack", table["shard"]), SourcePaths([]))
    assert store.read(shard.path) == expected + bytes(1024)
    assert all(expected.startswith(jpeg, at) for (_, jpeg), at in zip(samples, offsets.to_pylist(), strict=True))
    listed = with_columns(table, offset=offsets)
    assert holds_images(store, shard.path, listed)
    fewer = with_columns(listed, texts=[row["texts"][1:] for row in rows])
    losing = {
        row["key"]
        for row in rows
        if row["texts"] and row["texts"][0]["text"] not in [at["text"] for at in row["texts"][1:]]
    }
    if len({row["key"] for row in rows}) == len(rows):
        assert [stale_texts(store, shard.path, table) for table in (listed, fewer)] == [0, len(losing)]
    for wrong in (
        pa.concat_tables([listed, listed.slice(0, 1)]),
        listed.slice(1),
        with_columns(listed, offset=[at + 512 for at in offsets.to_pylist()]),
        with_columns(listed, length=[row["length"] + 1 for row in rows]),
        with_columns(listed, sample=[image_key(b"another")] * len(rows)),
    ):
        assert not (wrong and holds_images(store, shard.path, wrong))


@pytest.mark.parametrize("into_member", [-512, 100])
def test_a_shard_cut_between_members_or_inside_one_is_reported(embedded, tmp_path, into_member):
    shutil.copytree(embedded.url, tmp_path / "cut", ignore=shutil.ignore_patterns("staging"))
    dataset = pairloom.open_dataset(tmp_path / "cut")
    samples, shard = dataset.samples(), dataset.shards[0]
    os.truncate(shard, samples["offset"][3].as_py() + into_member)
    assert problems(dataset) == [f"{shard} is damaged: it does not match its checksum"]
    with pytest.raises(OSError, match=f"{shard} is cut short"):
        dataset.jpegs(samples)


def test_webdataset_reads_what_the_tables_say(embedded):
    samples = embedded.samples()
    read = list(webdataset.WebDataset(embedded.shards, shardshuffle=False))
    assert [sample["__key__"] for sample in read] == samples["sample"].to_pylist()
    assert [sample["jpg"] for sample in read] == embedded.jpegs(samples)
    assert [sample["txt"].decode() for sample in read] == [
        drawn(at["sample"], at["texts"]) for at in samples.to_pylist()
    ]
    assert [json.loads(sample["json"])["id"] for sample in read] == samples["id"].to_pylist()


def test_open_clip_train_learns_from_the_shards(embedded, tmp_path):
    config = {
        "embed_dim": 16,
        "vision_cfg": {"image_size": 32, "patch_size": 16, "layers": 1, "width": 64},
        "text_cfg": {"width": 16, "heads": 1, "layers": 1},
    }
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    options = "--train-num-samples 192 --batch-size 32 --epochs 1 --workers 1 --device cpu --precision fp32 --name run"
    paths = ["--train-data", "::".join(embedded.shards), "--model", f"local-dir:{tmp_path}", "--logs", str(tmp_path)]
    command = [sys.executable, "-m", "open_clip_train.main", "--dataset-type", "webdataset", *options.split(), *paths]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "[192/192" in done.stderr and "webdataset error" not in done.stderr


def test_duckdb_reads_the_tables(embedded):
    def query(sql, table):
        paths = [embedded.store.path(getattr(part, table).path) for part in embedded.manifest.parts]
        return duckdb.execute(f"select {sql} from read_parquet(?)", [paths]).fetchone()

    assert query("count(*), count(distinct sample)", "ledger") == (400, 200)
    assert query("sum(len(texts))", "samples") == (400,)
    length = query("avg(list_dot_product(image_embedding, image_embedding))", "embeddings")[0]
    assert length == pytest.approx(1, abs=1e-3)

import json
import subprocess
import sys
import tarfile

import duckdb
import pytest
import webdataset
from hypothesis import given, settings
from hypothesis import strategies as st

from pairloom.curation.dataset.shards import member


@settings(derandomize=True, max_examples=50, database=None)
@given(st.text("0123456789abcdef", min_size=24, max_size=24), st.binary(max_size=1500))
def test_member_is_what_tarfile_writes(key, content):
    header = tarfile.TarInfo(f"{key}.jpg")
    header.size = len(content)
    assert member(header.name, content) == header.tobuf(tarfile.USTAR_FORMAT) + content + bytes(-len(content) % 512)


def test_webdataset_reads_what_the_tables_say(embedded):
    samples = embedded.samples()
    read = list(webdataset.WebDataset(embedded.shards, shardshuffle=False))
    assert [sample["__key__"] for sample in read] == samples["sample"].to_pylist()
    assert [sample["jpg"] for sample in read] == embedded.jpegs(samples)
    assert [sample["txt"].decode() for sample in read] == [texts[0]["text"] for texts in samples["texts"].to_pylist()]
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

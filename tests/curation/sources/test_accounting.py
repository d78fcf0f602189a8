"""Every file is read or counted, and what other systems keep for themselves is not data."""

import bz2
import gzip
import json
import lzma
import random
import shutil

import fsspec
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from pairloom.curation.core import roots
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.sources import reading, tars
from pairloom.curation.sources.notes import MAX_NAMES, Notes
from tests.curation.sources.making import (
    folder_of,
    json_lines,
    notes_of,
    pairs_of,
    parquet,
    picture,
    records_of,
    splits_of,
    tar_of,
    write,
)

A, B, C = (f"http://a.test/{name}.jpg" for name in "abc")
BINS = "__MACOSX .ipynb_checkpoints @eaDir $RECYCLE.BIN .Trash-1000 #recycle _temporary @Recycle #snapshot lost+found"
PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


def test_bins_and_bookkeeping_are_counted_and_not_read(tmp_path):
    files = {f"x/{name}/0/a.jpg": picture(1) for name in BINS.split()}
    files |= {"x/a.jpg": picture(0), "x/a.jpg.bak": picture(2), "x/a.xml": b"<a/>", "x/_SUCCESS": b""}
    files |= {"@anna/b.jpg": picture(3), "_unsorted/c.jpg": picture(4)}
    unused = {f"{name}/": 1 for name in BINS.split()} | {".bak": 1, ".xml": 1, "hidden or system files": 1}
    for source in (folder_of(tmp_path / "in", files), write(tmp_path / "a.tar", tar_of(files))):
        assert {record.image for record in records_of(source)} == {picture(0), picture(3), picture(4)}
        assert notes_of(source)["unused_files"] == unused


def test_a_glob_leaves_out_a_jobs_attempts_unless_they_are_spelled_out(tmp_path):
    for name in ("part-0", "_temporary/0/part-1", "_staging/part-2"):
        parquet(tmp_path / f"{name}.parquet", {"url": [A]})
    assert reading.locate([f"{tmp_path}/**/*.parquet"], notes := Notes()) == [f"{tmp_path}/part-0.parquet"]
    assert notes.as_json() == notes_of(tmp_path) == {"unused_files": {".parquet": 1, "_temporary/": 1}}
    assert pairs_of(f"{tmp_path}/_temporary/*/*.parquet") == [(A,)]


def test_files_read_and_files_counted_add_up(tmp_path, monkeypatch):
    monkeypatch.setattr(tars, "archive_shares", lambda size: 3)
    endings = [".jpg", ".txt", ".xml", ".mask.png", "_caption.txt", ".npy", ".jpg.tmp", ".cls"]
    for seed in range(10):
        rng = random.Random(seed)
        names = {f"{rng.choice(['', 'a/', '.git/'])}{rng.randrange(5)}{rng.choice(endings)}" for _ in range(60)}
        files = {name: f"the file {name}".encode() for name in sorted(names | {"0.jpg"})}
        for source in (folder_of(tmp_path / str(seed), files), write(tmp_path / f"{seed}.tar", tar_of(files))):
            read = sum((record.image is not None) + len(record.captions) for record in records_of(source))
            assert read + sum(notes_of(source)["unused_files"].values()) == len(files)


def test_tables_are_known_without_a_suffix(tmp_path):
    parquet(tmp_path / "20240101_00001_0a1b", {"url": [A]})
    folder_of(
        tmp_path, {"part-00000": f"url,text\n{B},b\n", "part-00001.gz": gzip.compress(b'{"url": "%s"}' % C.encode())}
    )
    folder_of(tmp_path, {"8f3a": f"<html><img src='{A}'>", "README.md": A, "VERSION": "1"})
    assert pairs_of(tmp_path) == [(A,), (B, "b"), (C,)]
    assert notes_of(tmp_path)["unused_files"] == {".md": 1, "no suffix": 2}


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_sources_are_read_whole_or_refused(tmp_path, suffix):
    urls = [f"http://a.test/{n}.jpg" for n in range(1500)]
    halves = (json_lines({"url": url} for url in half).encode() for half in (urls[:700], urls[700:]))
    path = write(tmp_path / f"in/a.jsonl.{suffix}", content := b"".join(map(PACKERS[suffix], halves)))
    assert len(splits_of(path)) > 1 and pairs_of(path.parent) == [(url,) for url in urls]
    with pytest.raises(PairloomError, match=r"a\.jsonl"):
        records_of(write(path, content[:-30]))
    packed = PACKERS[suffix](tar_of({"0.jpg": picture().ljust(200_000), "0.txt": b"one"}))
    assert pairs_of(write(tmp_path / f"a.tar.{suffix}", packed)) == [(picture().ljust(200_000), "one")]


def test_partition_folders_are_columns(tmp_path):
    parquet(tmp_path / "t/year=2024/lang=de/part-0.parquet", {"url": [A], "caption": ["Gift"]})
    parquet(tmp_path / "t/year=2024/lang=__HIVE_DEFAULT_PARTITION__/part-0.parquet", {"url": [B], "caption": ["Pot"]})
    write(tmp_path / "u/label=sea%20lion/part-0.csv", f"url\n{C}\n")
    records = records_of(tmp_path / "t")
    assert [(record.captions[0].lang, record.extra) for record in records] == [
        (lang, '{"year": "2024"}') for lang in (None, "de")
    ]
    assert pairs_of(tmp_path / "u") == pairs_of(tmp_path / "u/*/*.csv") == [(C, "sea lion")]


@pytest.fixture(scope="module")
def delta(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lake") / "t"
    rows = {"url": [A, B, C], "caption": ["one", "wrong", "three"], "lang": ["de", "de", "fr"], "shop": ["a b/c%"] * 3}
    write_deltalake(folder, pa.table(rows), partition_by=["lang", "shop"])
    DeltaTable(folder).delete("caption = 'three'")
    DeltaTable(folder).create_checkpoint()
    DeltaTable(folder).update({"caption": "'two'"}, predicate="caption = 'wrong'")
    return folder


def test_a_delta_table_gives_its_current_rows_wherever_it_lies(delta):
    fsspec.filesystem("memory").put(str(delta), f"/{delta.parent.name}", recursive=True)
    for source in (delta, delta.parent, f"memory://{delta.parent.name}"):
        assert sorted(pairs_of(source)) == [(A, "one"), (B, "two")]
    record = records_of(delta)[0]
    assert (record.captions[0].lang, json.loads(record.extra)) == ("de", {"shop": "a b/c%"})
    assert notes_of(delta)["unused_files"] == {"outdated parts of a Delta table": 2}


def test_a_delta_table_in_a_bin_is_not_read(delta, tmp_path):
    shutil.copytree(delta, tmp_path / ".Trash-1000/t")
    assert pairs_of(folder_of(tmp_path, {"a.jpg": 0})) == [(picture(0),)]


def test_a_part_of_a_delta_table_is_refused(delta):
    for source in (delta / "lang=de", next(delta.glob("lang=fr/*/*.parquet"))):
        with pytest.raises(PairloomError, match="name the table's own folder"):
            splits_of(source)


def test_a_delta_log_leads_nowhere_outside_the_roots_and_unread_features_are_named(delta, tmp_path):
    table = shutil.copytree(delta, tmp_path / "in")
    outside = parquet(tmp_path / "secret.parquet", {"url": [C]})
    added = {"path": f"file://{outside}", "partitionValues": {"lang": "de", "shop": "x"}, "size": 1}
    commit = table / f"_delta_log/{3:020}.json"
    write(commit, json_lines([{"add": added | {"modificationTime": 1, "dataChange": True}}]))
    with roots.applied((str(table),)), pytest.raises(PairloomError, match="outside the folders"):
        splits_of(table)
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    write(commit, json_lines([{"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features}]))
    with pytest.raises(PairloomError, match="deletionVectors"):
        splits_of(table)


@pytest.mark.parametrize(
    ("name", "log"),
    [("Iceberg", "metadata/00001-ab.metadata.json"), ("Hudi", ".hoodie/1.commit"), ("Spark", "_spark_metadata/0")],
)
def test_other_tables_with_a_log_are_refused_by_name(tmp_path, name, log):
    parquet(tmp_path / "t/data/part-0.parquet", {"url": [A]})
    write(tmp_path / "t" / log, "{}")
    for source in (tmp_path, tmp_path / "t"):
        with pytest.raises(PairloomError, match=f"/t is a table in the {name}"):
            splits_of(source)


def test_notes_stay_small_keep_their_totals_and_hold_nothing_private():
    notes = Notes()
    for name in ["/home/ann/a.jpg", "https://a.test/?sig=1", "ann@a.test", *(f"{n}{'x' * 999}" for n in range(500))]:
        notes.add("unused_columns", name, 2)
    counts = Notes.summed([notes.as_json()] * 3).as_json()["unused_columns"]
    assert sum(counts.values()) == 6 * 503 and len(counts) <= MAX_NAMES + 1
    assert not any(mark in "".join(counts) for mark in "/@")
    (line,) = notes.lines()
    assert len(line) < 500 and "source.text_columns" in line


def test_a_guessed_encoding_is_noted(tmp_path):
    path = write(tmp_path / "a.csv", f"url,text\n{A},Un café à côté\n".encode("cp1252"))
    assert notes_of(path) == {"encodings": {"cp1252": 1}}

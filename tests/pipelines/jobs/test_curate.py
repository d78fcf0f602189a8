import io
import json
import os
import random
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pairloom
from pairloom.curation.core.tables import vector_matrix
from pairloom.curation.dataset.packs import image_key
from pairloom.curation.dataset.verify import problems
from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.models.released import load_released
from tests.drawing import caption, encoded, jpeg, picture, rows, write_table

EXACT_ONLY = {"dedup.near": False}


def curate(sources, out, settings=None, **options):
    dataset = pairloom.curate(sources, out, settings=EXACT_ONLY | (settings or {}), **options)
    assert problems(dataset) == []
    return dataset


def fates(dataset):
    return [(row["id"], row["text"], row["verdict"], row["reason"]) for row in dataset.ledger().to_pylist()]


def test_every_pair_gets_its_verdict(tmp_path):
    table = [
        ("photo", encoded(picture(1), "PNG"), "A red boat"),
        ("photo", encoded(picture(1), "PNG"), "A wooden boat"),
        ("photo", encoded(picture(1), "PNG"), "a red boat"),
        ("copy", encoded(picture(1), "BMP"), "Ein rotes Boot liegt im Hafen"),
        ("bare", jpeg(2), None),
        ("icon", jpeg(3, (40, 20)), "An icon"),
        ("blank", encoded(Image.new("RGB", (64, 64), "red")), "Nothing at all"),
        ("broken", b"<html>", "A page"),
    ]
    source = write_table(
        tmp_path / "a.parquet", [dict(zip(("id", "image", "text"), row, strict=True)) for row in table]
    )
    dataset = curate(source, tmp_path / "out")
    assert [fate[2:] for fate in fates(dataset)] == [
        ("kept", None),
        ("kept", None),
        ("merged", "repeated_pair"),
        ("merged", "exact_duplicate"),
        ("kept", None),
        ("dropped", "image_too_small"),
        ("dropped", "blank_image"),
        ("failed", "not_an_image"),
    ]
    ledger = dataset.ledger().to_pydict()
    assert len(set(ledger["sample"][:4])) == 1 and ledger["sample"][5:] == [None] * 3
    assert list(zip(ledger["width"], ledger["height"], strict=True))[4:] == [(96, 72), (40, 20), (64, 64), (None, None)]
    assert ledger["lang"][3:5] == ["de", "und"] and set(ledger["score"]) == {None}
    texts = {row["id"]: [text["text"] for text in row["texts"]] for row in dataset.samples().to_pylist()}
    assert texts == {"photo": ["A red boat", "A wooden boat", "Ein rotes Boot liegt im Hafen"], "bare": []}
    assert dataset.report()["verdicts"] == {"kept": 3, "merged": 2, "dropped": 2, "failed": 1}
    assert len(dataset.embeddings()) == len(dataset.regions()) == 0


@pytest.mark.parametrize("seed", range(2))
def test_random_input_is_accounted_for_alike_by_one_worker_and_four(tmp_path, seed):
    rng, sources, expected = random.Random(seed), [], []
    for number in range(8):
        drawn = [rng.choice([0, rng.randrange(60), None]) for _ in range(rng.randrange(1, 90))]
        table = [
            {"image": b"?" if n is None else jpeg(n), "text": f"harbour {caption(rng.randrange(9))}"} for n in drawn
        ]
        sources.append(write_table(tmp_path / f"{number}.parquet", table))
        expected += drawn
    one, four = (curate(sources, tmp_path / f"out-{workers}", workers=workers) for workers in (1, 4))
    assert one.ledger() == four.ledger() and one.manifest.parts == four.manifest.parts
    pairs = set(zip(expected, one.ledger()["sample"].to_pylist(), strict=True))
    assert len(pairs) == len(set(expected)) == len(one) + 1 and (None, None) in pairs


def test_versions_share_tars_and_follow_their_sources(tmp_path):
    out, monday = tmp_path / "out", write_table(tmp_path / "monday.parquet", rows(range(10)))
    first = curate(monday, out, {"filter.min_side": 50})
    tar = Path(first.shards[0]).read_bytes()
    os.utime(monday, (1, 1))
    assert curate(monday, out).version == 1

    again = {"id": "again", "image": jpeg(3), "captions": [{"text": "seen again on Tuesday", "lang": "en"}]}
    small = again | {"id": "small", "image": jpeg(99, (40, 40))}
    second = curate(write_table(tmp_path / "tuesday.parquet", [*rows(range(10, 15)), again, small]), out)
    assert (second.version, len(second), second.shards[0]) == (2, 15, first.shards[0])
    assert Path(first.shards[0]).read_bytes() == tar
    assert [fate[2:] for fate in fates(second)[-2:]] == [("merged", "exact_duplicate"), ("dropped", "image_too_small")]
    (grown,) = (row for row in second.samples().to_pylist() if row["id"] == "row-3")
    assert grown["texts"][-1]["text"] == "seen again on Tuesday"

    (tmp_path / "tuesday.parquet").unlink()
    third = curate(write_table(monday, rows(range(5, 10))), out)
    assert (len(third), third.report()["changes"]["samples_removed"]) == (11, 4)
    assert grown["sample"] in third.samples()["sample"].to_pylist()
    assert pairloom.open_dataset(out, 1).ledger() == first.ledger() and problems(first) == []


def test_an_image_that_a_table_names_is_read_again_when_it_changes(tmp_path):
    (tmp_path / "a.jpg").write_bytes(jpeg(1))
    (source := tmp_path / "list.jsonl").write_text('{"image": "a.jpg"}\n{"image": "b.jpg"}\n')
    assert len(curate(source, tmp_path / "out")) == 1
    (tmp_path / "b.jpg").write_bytes(jpeg(2))
    assert len(curate(source, tmp_path / "out")) == 2


def test_a_dataset_inside_its_source_folder_is_not_read_as_input(tmp_path):
    for seed in range(3):
        (tmp_path / f"{seed}.jpg").write_bytes(jpeg(seed))
    assert curate(tmp_path, tmp_path / "dataset").ledger()["text"].to_pylist() == [None] * 3
    assert curate(tmp_path, tmp_path / "dataset").version == 1
    # As a job leaves it that was killed just before publishing.
    shutil.rmtree(tmp_path / "dataset/versions")
    assert len(curate(tmp_path, tmp_path / "dataset").ledger()) == 3


def test_a_folder_of_images_or_a_file_is_not_taken_for_a_dataset(tmp_path):
    source, photos = write_table(tmp_path / "a.parquet", rows([1])), tmp_path / "photos"
    photos.mkdir()
    (photos / "a.JPG").write_bytes(jpeg(1))
    for given, out in [(source, photos), (source, tmp_path), (tmp_path, tmp_path)]:
        with pytest.raises(pairloom.UsageError, match="a folder of its own"):
            curate(given, out)
    with pytest.raises(pairloom.PairloomError, match="is not a dataset"):
        pairloom.open_dataset(source)


def test_texts_stop_at_the_cap(tmp_path):
    table = [{"image": jpeg(1), "text": f"harbour view number {number}"} for number in range(12)]
    dataset = curate(write_table(tmp_path / "a.parquet", table), tmp_path / "out", {"publish.max_texts": 5})
    assert [text["text"] for text in dataset.samples()["texts"][0].as_py()] == [row["text"] for row in table[:5]]
    assert dataset.ledger()["text_issue"].to_pylist() == [None] * 5 + ["over_text_cap"] * 7


def test_empty_result_names_the_filter_and_publishes_nothing(tmp_path):
    source = write_table(tmp_path / "a.parquet", rows(range(3)))
    with pytest.raises(pairloom.PairloomError, match=r"6 dropped as image_too_small \(.*filter.min_side"):
        curate(source, tmp_path / "out", {"filter.min_side": 500}, workers=4)
    with pytest.raises(pairloom.PairloomError, match="no version"):
        pairloom.open_dataset(tmp_path / "out")
    assert len(curate(write_table(source, rows([1])), tmp_path / "out", workers=4)) == 1


def test_shard_that_cannot_be_written_fails_the_job_and_a_rerun_repairs_it(tmp_path):
    sources, out = [write_table(tmp_path / f"{n}.parquet", rows([n])) for n in range(3)], tmp_path / "out"
    unbroken = curate(sources, tmp_path / "unbroken", {"publish.shard_samples": 1}).manifest.parts
    (in_the_way := out / unbroken[1].shard.path).mkdir(parents=True)
    with pytest.raises(pairloom.PairloomError, match=f"cannot write the shard .*{in_the_way.name}"):
        curate(sources, out, {"publish.shard_samples": 1})
    assert not (out / "versions").exists()
    in_the_way.rmdir()
    dataset = curate(sources, out, {"publish.shard_samples": 1})
    assert dataset.manifest.parts == unbroken
    Path(dataset.shards[0]).write_bytes(b"cut")
    assert problems(dataset) == [f"{dataset.shards[0]} is damaged: it does not match its checksum"]
    Path(dataset.shards[0]).unlink()
    assert curate(sources, out).version == 1


@pytest.mark.slow
def test_rows_spread_over_hundreds_of_shards_all_come_back(tmp_path):
    captions = [{"text": f"harbour {lang}", "lang": lang} for lang in "en de fr es it nl pt sv da fi".split()]  # noqa: SIM905
    tables = ([{"id": str(n), "image": jpeg(n), "captions": captions}] for n in range(300))
    sources = [write_table(tmp_path / f"{n:03}.parquet", table) for n, table in enumerate(tables)]
    dataset = curate(sources, tmp_path / "out", {"publish.shard_samples": 1})
    written = sorted((str(n), caption["text"]) for n in range(300) for caption in captions)
    assert len(set(dataset.shards)) == 300 and sorted(fate[:2] for fate in fates(dataset)) == written
    assert sorted((row["id"], at["text"]) for row in dataset.samples().to_pylist() for at in row["texts"]) == written


def test_sources_of_one_name_size_and_time_are_not_taken_for_each_other(tmp_path):
    for seed in range(2):
        (tmp_path / f"v{seed}").mkdir()
        with tarfile.open(source := tmp_path / f"v{seed}/00000.tar", "w") as tar:
            member = tarfile.TarInfo("0.jpg")
            member.size = len(jpeg(seed))
            tar.addfile(member, io.BytesIO(jpeg(seed)))
        os.utime(source, (1, 1))
    assert len(curate(tmp_path / "v*/00000.tar", tmp_path / "out", workers=1)) == 2


def test_two_writers_both_land(tmp_path):
    sources = [write_table(tmp_path / f"{n}.parquet", rows(range(10 * n, 10 * n + 10))) for n in range(2)]
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda source: curate(source, tmp_path / "out", workers=1), sources))
    assert sorted((dataset.version, len(dataset)) for dataset in results) == [(1, 10), (2, 20)]


def test_beams_own_workers_give_the_same_version(tmp_path):
    source = write_table(tmp_path / "a.parquet", rows([*range(70), 3, 5]))
    other = curate(source, tmp_path / "other", runner="BundleBasedDirectRunner")
    assert other.manifest.parts == curate(source, tmp_path / "local").manifest.parts


def test_scores_can_be_recomputed_from_the_shards(embedded, reference):
    samples, encoder = embedded.samples(), Encoder(load_released(Path(reference)), Device("cpu"), "float32")
    images = encoder.jpegs(embedded.jpegs(samples))
    assert (images * np.array(embedded.embeddings()["image_embedding"].to_pylist())).sum(1).min() > 0.999
    by_key = dict(zip(samples["sample"].to_pylist(), images, strict=True))
    ledger = embedded.ledger().to_pydict()
    scores = (np.array([by_key[key] for key in ledger["sample"]]) * encoder.texts(ledger["text"])).sum(1)
    np.testing.assert_allclose(ledger["score"], scores, atol=0.01)
    recorded = embedded.manifest.reference
    assert recorded.model == reference and recorded.revision and recorded.preprocessing
    assert embedded.manifest.settings["image.short_side"] and list(by_key) == list(
        map(image_key, embedded.jpegs(samples))
    )


def test_only_what_is_new_is_embedded(tmp_path, reference):
    def cached(kind):
        files = (tmp_path / "out").glob(f"staging/embeddings/*/*/{kind}/*")
        return sum(len(vector_matrix(dataset.store.read_table(str(file))["vector"])) for file in files)

    def table(seeds):
        more = [{"text": "one more in English", "lang": "en"}]
        return write_table(tmp_path / "a.parquet", [row | {"captions": row["captions"] + more} for row in rows(seeds)])

    settings = {"embed.model": reference, "embed.texts_per_language": 1}
    dataset = curate(table([1, 2, 3, 1]), tmp_path / "out", settings, embed=True)
    assert [score is not None for score in dataset.ledger()["score"].to_pylist()] == [True, True, False] * 4
    assert (cached("image"), cached("text")) == (3, 6)
    dataset = curate(table([4, 1, 2, 3]), tmp_path / "out")
    assert (cached("image"), cached("text"), len(dataset.embeddings())) == (4, 8, 4)


def test_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "versions").mkdir()
    (tmp_path / "versions/000001.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(pairloom.PairloomError, match="format 99; upgrade"):
        pairloom.open_dataset(tmp_path)

"""`pairloom.batches`, as a loop of the user's own meets it."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

import pairloom
from benchmarks.distant_store import distant_store
from pairloom.curation.core import retries
from pairloom.curation.models.inputs import Preprocessor
from pairloom.curation.selection import order, plan
from pairloom.trainer.loop.local import train_locally
from tests.trainer.small import small


def batches(dataset, **options):
    return pairloom.batches(dataset, **{"batch_size": 24, "steps": 8, "image_size": 16, "processes": 0} | options)


def pairs_of(found):
    return [list(zip(batch.samples, batch.texts, strict=True)) for batch in found]


def decoders():
    return [child for child in psutil.Process().children() if "decoder_process" in " ".join(child.cmdline())]


def student(images, texts):
    """Sure of the bright pairs, and wrong about the dark ones."""
    level = (images.float().mean((1, 2, 3)) - 128) / 10
    return torch.stack([level, torch.ones(len(texts))], 1), torch.tensor([[1.0, 0]] * len(texts)), 10, 0


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_batches_hold_the_models_own_pixels_and_stay_as_they_are(embedded, interpolation):
    found = list(batches(embedded, batch_size=40, steps=5, processes=2, interpolation=interpolation))
    assert not decoders()
    samples = embedded.samples()
    resample = Image.Resampling[interpolation.upper()]
    model = Preprocessor(image_size=16, resample=resample, tokenizer_json=b"", pad_token="", context_length=0)
    pixels = dict(zip(samples["sample"].to_pylist(), model.pixels(embedded.jpegs(samples)), strict=True))
    texts = {(row["sample"], text["text"]) for row in samples.to_pylist() for text in row["texts"]}
    assert sorted(key for batch in found for key in batch.samples) == sorted(pixels)
    assert [batch.step for batch in found] == [1, 2, 3, 4, 5]
    for batch in found:
        assert batch.images.dtype == torch.uint8 and texts.issuperset(*pairs_of([batch]))
        np.testing.assert_array_equal(batch.images.permute(0, 2, 3, 1), [pixels[key] for key in batch.samples])


@pytest.mark.parametrize("lane_rows", [7, 512])
@pytest.mark.parametrize(
    "selection",
    [
        {},
        {"languages": "en=0.75"},
        {"policy": "learnability", "filter_ratio": 0},
        {"policy": "static", "scorers": 2},
        {"policy": "easy_reference"},
    ],
    ids=str,
)
def test_any_ranks_and_any_first_step_give_the_same_batches(embedded, monkeypatch, selection, lane_rows):
    monkeypatch.setattr(plan, "_LANE_ROWS", lane_rows)
    options = {"settings": {"selection": selection, "seed": 3}, "steps": 10}
    whole = pairs_of(batches(embedded, **options))
    assert {len({key for key, _ in batch}) for batch in whole} == {24}
    by_rank = [pairs_of(batches(embedded, rank=rank, ranks=3, first_step=4, **options)) for rank in range(3)]
    assert [[pair for rows in step for pair in rows] for step in zip(*by_rank, strict=True)] == whole[3:]


def test_our_trainer_gets_the_same_batches(embedded, tmp_path):
    settings = small(steps=3, batch_size=24, selection={"policy": "easy_reference"})
    logged = train_locally(embedded, str(tmp_path), settings).selections()
    found = pairs_of(batches(embedded, steps=3, settings={"selection": settings.selection.model_dump()}))
    assert [(row["sample"], row["text"]) for row in logged.to_pylist()] == [pair for batch in found for pair in batch]


@pytest.mark.parametrize("selection", [{}, {"image_size": 8}], ids=str)
def test_the_student_steers_the_choice_and_a_resumed_loop_gets_the_same(embedded, selection):
    options = {"settings": {"selection": selection | {"policy": "hard_learner", "chunks": 1}}, "student": student}
    chosen, plain = list(batches(embedded, **options)), list(batches(embedded, batch_size=200, steps=1))
    assert torch.cat([batch.images for batch in chosen]).float().mean() < plain[0].images.float().mean() - 3
    pixels = dict(zip(plain[0].samples, plain[0].images, strict=True))
    assert all(torch.equal(batch.images, torch.stack([pixels[key] for key in batch.samples])) for batch in chosen)
    assert pairs_of(batches(embedded, first_step=6, **options)) == pairs_of(chosen[5:])


def test_a_live_reference_chooses_as_its_cached_embeddings_do(embedded, reference):
    cached, live = (
        set(*pairs_of(batches(embedded, steps=1, settings={"selection": {"policy": "static", "reference": model}})))
        for model in (None, reference)
    )
    assert len(cached & live) >= 22


SCRIPT = """
import json, os, sys
import torch, torch.distributed as dist
import pairloom

def student(images, texts):
    level = (images.float().mean((1, 2, 3)) - 128) / 10
    return torch.stack([level, torch.ones(len(texts))], 1), torch.tensor([[1.0, 0]] * len(texts)), 10, 0

dist.init_process_group("gloo", init_method="file://" + sys.argv[2], rank=int(sys.argv[3]), world_size=2)
settings = {"selection.policy": "hard_learner", "selection.gain": 1000, "selection.chunks": 1}
settings |= {"selection.hold_languages": False, "selection.filter_ratio": 0.8}
for batch in pairloom.batches(sys.argv[1], batch_size=40, steps=9, image_size=16, student=student, settings=settings):
    print(json.dumps(dict(zip(batch.samples, batch.images.sum((1, 2, 3)).tolist()))))
    if batch.step == 2:
        break
assert "ray" not in sys.modules
"""


def test_two_ranks_of_a_plain_script_choose_together_and_may_leave_early(embedded, tmp_path, monkeypatch):
    (tmp_path / "script.py").write_text(SCRIPT)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    command = [sys.executable, tmp_path / "script.py", embedded.url, tmp_path / "meeting"]
    ranks = [subprocess.Popen([*command, rank], stdout=subprocess.PIPE, text=True) for rank in "01"]
    printed = [list(map(json.loads, rank.communicate(timeout=120)[0].splitlines())) for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0, 0] and list(map(len, printed)) == [2, 2]
    [everything] = batches(embedded, batch_size=200, steps=1)
    levels = Counter(dict(zip(everything.samples, everything.images.sum((1, 2, 3)).tolist(), strict=True)))
    for first, second in zip(*printed, strict=True):
        assert len(first) == len(second) == 20 and first | second == dict(levels.most_common()[-40:])


@pytest.fixture
def bucket(embedded, monkeypatch):
    pytest.importorskip("s3fs")
    monkeypatch.setattr(order, "RUN_BYTES", 100_000)
    monkeypatch.setattr(order, "WINDOW_RUNS", 4)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with distant_store(Path(embedded.url).parent) as server:
        yield server


@pytest.mark.parametrize(("ranks", "options"), [(1, {}), (2, {}), (1, {"student": student, "steps": 5})])
def test_a_pass_fetches_each_image_once_in_few_requests(embedded, bucket, ranks, options):
    options = {"batch_size": 10, "steps": 20, "ranks": ranks} | options
    if "student" in options:
        options["settings"] = {"selection.screen": False, "selection.hold_languages": False}
    for rank in range(ranks):
        list(batches("s3://dataset", rank=rank, **options))
    reads = [(path, span) for path, span in bucket.requests if path.endswith(".tar")]
    for sample in embedded.samples().to_pylist():
        assert sum(path.endswith(sample["shard"]) and sample["offset"] in span for path, span in reads) == 1
    assert len(reads) < 25


def test_a_burst_of_failures_costs_only_time_and_one_that_lasts_is_told(embedded, bucket, monkeypatch):
    monkeypatch.setattr(retries, "_LONGEST_PAUSE_SECONDS", 0.001)
    found, bucket.failures = [], [503] * 10
    for batch in batches("s3://dataset", steps=24):
        found.append(batch)
        bucket.failures += [500, 503, 502] * 4 * (batch.step % 8 == 1)
    assert pairs_of(found) == pairs_of(batches(embedded, steps=24)) and len(bucket.failures) <= 12
    going = batches("s3://dataset", steps=99)
    next(going)
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0.05)
    bucket.failures = [503] * 10_000
    with pytest.raises(pairloom.PairloomError, match="cannot read s3://dataset"):
        list(going)


def test_a_damaged_image_or_a_lost_decoder_is_an_error_and_leaves_no_process(embedded, tmp_path):
    going = batches(embedded, steps=99, processes=1)
    next(going)
    [decoder] = decoders()
    decoder.kill()
    with pytest.raises(ConnectionError, match="decodes images has ended with status -9"):
        list(going)
    shard = Path(pairloom.open_dataset(shutil.copytree(embedded.url, tmp_path / "copy")).shards[0])
    shard.write_bytes(bytes(shard.stat().st_size))
    with pytest.raises(pairloom.PairloomError, match=f"{shard} is damaged"):
        list(batches(tmp_path / "copy", processes=1))
    assert len(list(islice(batches(embedded, processes=1), 2))) == 2
    assert not decoders()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"selection.policy": "learnability"}}, "pass it as `student`"),
        ({"settings": {"selection.polcy": "static"}}, "did you mean 'selection.policy'"),
        ({"batch_size": 0}, "batch_size=0"),
        ({"batch_size": 201}, "only 200 samples"),
        ({"rank": 0}, "both rank and ranks"),
        ({"rank": 0, "ranks": 5}, "multiple of ranks=5"),
        ({"rank": 0, "ranks": 2, "student": student}, "torch.distributed"),
        ({"student": lambda *pairs: student(*pairs)[:3]}, "a scale and a bias"),
        ({"student": lambda *pairs: (*student(*pairs)[:3], float("nan"))}, "not finite"),
    ],
)
def test_a_mistake_is_named(embedded, options, message):
    with pytest.raises(pairloom.UsageError, match=message):
        next(batches(embedded, **options))

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.curation.models.devices import Device
from pairloom.curation.models.embedders import ImageEmbedder
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.models.released import load_released
from pairloom.curation.models.serving import client
from pairloom.curation.models.serving.client import outputs, outputs_of
from pairloom.curation.models.serving.model import joined
from tests import drawing
from tests.curation.models import stand_ins
from tests.curation.models.stand_ins import Doubler

on_both = pytest.mark.parametrize("count", [0, 2], ids=["cpu", "accelerators"])


@pytest.fixture(autouse=True)
def own_servers(tmp_path, monkeypatch):
    # Longer than a socket's path may be.
    (folder := tmp_path / ("deep" * 30)).mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder / f"pairloom-models-{os.getuid()}"
    client.disconnect()


def items(numbers):
    return [str(number).encode() for number in numbers]


def loads(folder):
    """The accelerator and the process of each."""
    return sorted((file.name.split(" ")[1], int(file.name.split(" ")[2])) for file in folder.glob("loaded *"))


def wait_until_gone(processes):
    deadline = time.monotonic() + 30
    for number in processes:
        try:
            while psutil.Process(number).status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.02)
        except psutil.NoSuchProcess:
            pass


@on_both
def test_every_worker_gets_its_own_rows_in_order_from_one_load_on_each_device(tmp_path, count):
    model = Doubler(str(tmp_path), count, batch_size=13, seconds=0.002)

    def work(seed):
        rng = np.random.default_rng(seed)
        groups = [rng.integers(0, 10**9, size).tolist() for size in rng.integers(0, 40, 30)]
        found = list(outputs_of(model, "auto", ((group, items(group)) for group in groups)))
        assert [group for group, _ in found] == [group for group in groups if group]
        assert all(arrays["doubled"].tolist() == [2 * number for number in group] for group, arrays in found)
        return joined([arrays for _, arrays in found])

    with ThreadPoolExecutor(4) as pool:
        found = joined(list(pool.map(work, range(4))))
    assert [name for name, _ in loads(tmp_path)] == (["stand-in-0", "stand-in-1"] if count else [""])
    if count:
        assert set(found["process"]) == {process for _, process in loads(tmp_path)}
        assert set(found["rows"]) == {13} and set(found["preparer"]) == {os.getpid()}
    else:
        assert len(set(found["process"])) == 4


def test_a_worker_decodes_ahead_and_a_busy_accelerator_gets_full_batches(tmp_path):
    model = Doubler(str(tmp_path), 1, batch_size=16, seconds=0.1)
    found = joined([arrays for _, arrays in outputs_of(model, "auto", ((at, items([at] * 4)) for at in range(24)))])
    # The first leaves at once, and the last has what remains.
    assert set(np.unique(found["batch"], return_counts=True)[1][1:-1]) == {16}


@on_both
def test_a_server_outlasts_the_worker_that_started_it_and_ends_with_the_last(tmp_path, own_servers, count):
    model = Doubler(str(tmp_path), count)
    code = f"""
from pairloom.curation.models.serving.client import outputs
from tests.curation.models.stand_ins import Doubler
print(outputs({model!r}, "auto", [b"4"] * 99)["doubled"][0], flush=True)
input()"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        assert first.stdout.readline() == b"8\n"
        outputs(model, "auto", items(range(99)))
        first.kill()
    used = outputs(model, "auto", items(range(99)))["process"]
    assert len(loads(tmp_path)) == max(1, count)
    assert own_servers.stat().st_mode & 0o777 == 0o700
    client.disconnect()
    wait_until_gone({*used.tolist(), *(process for _, process in loads(tmp_path))})
    assert [file.name for file in own_servers.iterdir()] == ["lock"]


@on_both
def test_a_server_that_dies_is_started_again_but_not_for_ever(tmp_path, count):
    model, numbers = Doubler(str(tmp_path), count), [*range(50), stand_ins.CRASHES_ONCE, *range(50)]
    assert outputs(model, "auto", items(numbers))["doubled"].tolist() == [2 * number for number in numbers]
    assert (tmp_path / "crashed").exists()
    with pytest.raises(PairloomError, match=r"model server for (the CPU|GPU stand-in-\d) .* ended 3 times.*of luck"):
        outputs(model, "auto", items([stand_ins.CRASHES]))


@on_both
def test_failures_reach_the_worker_and_the_server_carries_on(tmp_path, monkeypatch, count):
    model = Doubler(str(tmp_path), count)
    with pytest.raises(PairloomError, match=r"^these weights are damaged$"):
        outputs(Doubler(str(tmp_path), count, batch_size=0), "auto", items([1]))
    with pytest.raises(PairloomError, match="ValueError: a bad number"):
        outputs(model, "auto", items([stand_ins.FAILS]))
    assert outputs(model, "auto", items([21]))["doubled"] == [42]
    monkeypatch.setattr(client, "SILENCE_SECONDS", 0.2)
    with pytest.raises(PairloomError, match="has not answered"):
        outputs(model, "auto", items([stand_ins.STOPS]))


def test_nothing_starts_without_an_item_or_in_a_folder_that_others_can_use(tmp_path, own_servers):
    assert list(outputs_of(Doubler(str(tmp_path)), "auto", [("none", [])])) == []
    own_servers.mkdir()
    own_servers.chmod(0o777)
    with pytest.raises(PairloomError, match="only you can use"):
        outputs(Doubler(str(tmp_path)), "auto", items([1]))
    assert not loads(tmp_path)


def test_auto_takes_every_visible_gpu_and_never_a_tpu(monkeypatch):
    model = ImageEmbedder("", "", "auto")
    monkeypatch.setenv("PJRT_DEVICE", "TPU")
    monkeypatch.setattr("pairloom.curation.models.serving.model._has_gpu_driver", lambda: True)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    assert model.accelerators("auto") == []
    with pytest.raises(UsageError, match="finds no GPU"):
        model.accelerators("cuda")
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, 3")
    assert (model.accelerators("auto"), model.accelerators("cpu")) == (["5", "3"], [])


def test_joined_and_padded_batches_give_the_encoders_embeddings(reference):
    jpegs, texts = [drawing.jpeg(seed) for seed in range(29)], [f"{drawing.caption(seed)} é" for seed in range(29)]
    encoder = Encoder(load_released(Path(reference)), Device("cpu"), "float32")
    for model, inputs, expected in (
        (stand_ins.JoinedImages, jpegs, encoder.jpegs(jpegs)),
        (stand_ins.JoinedTexts, [text.encode() for text in texts], encoder.texts(texts)),
    ):
        found = outputs(model(reference, "", "float32"), "auto", inputs)["vectors"]
        np.testing.assert_allclose(found, expected, atol=1e-5)

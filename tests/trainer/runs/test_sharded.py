"""Checkpoints and refreshes that are made beside the step, by one rank and by two."""

import copy
import errno
import json
import pickle
import threading
from collections import UserDict

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed as dist

import pairloom
from pairloom.curation.core.store import Store
from pairloom.curation.core.uploads import Upload
from pairloom.trainer.distributed import snapshots
from pairloom.trainer.distributed.ranks import host_group, wait_for_all
from pairloom.trainer.loop.background import Refresher, Saver
from pairloom.trainer.loop.local import train_locally
from pairloom.trainer.model.loading import load_model
from pairloom.trainer.model.state import State
from pairloom.trainer.runs import chunks, sharded
from pairloom.trainer.runs.checkpoints import Checkpoints
from pairloom.trainer.runs.requests import CheckpointRequest
from tests.trainer.breaking import flip_bit, outcome, train_until_crash
from tests.trainer.small import DECODER, DENSE, inputs_for, learner_for, small

SMALL_FILE = 20_000


def use_small_files(patch):
    for module in (chunks, sharded):
        patch.setattr(module, "FILE_BYTES", SMALL_FILE)


def tensors_of(state):
    return {"weights": state.weights, "objectives": state.objectives, "optimizer": state.optimizer}


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


def saved(learner, folder):
    saver = Saver(Checkpoints(Store(folder)))
    saver.start(1, 0.0, learner, {}, None)
    return saver


@pytest.mark.parametrize("seed", range(5))
def test_the_library_reads_our_safetensors_files(seed):
    rng = np.random.default_rng(seed)
    tensors = {
        f"{name}é": torch.tensor(rng.normal(0, 9, rng.integers(0, 4, rng.integers(0, 4)))).to(dtype)
        for name, dtype in chunks.DTYPES.items()
    }
    content, inside = chunks.empty_file(tensors, pinned=False)
    for name, tensor in tensors.items():
        inside[name].copy_(tensor)
    assert bytes(content.numpy()) == b"".join(chunks.file_pieces(tensors))
    assert_equal(safetensors.torch.load(bytes(content.numpy())), tensors)


@pytest.mark.parametrize("changes", [{}, {"model.backbone": "test_resnet"}, {"optimizer.kind": "shampoo"}])
def test_training_goes_on_beside_a_late_copy_and_a_slow_store_and_changes_neither(tmp_path, monkeypatch, changes):
    settings, may_copy, may_write = small(changes), threading.Event(), threading.Event()
    learner = learner_for(settings)
    learner.update(inputs_for(learner, settings), 1e-2)
    expected, backward, commit = copy.deepcopy(learner.state()), learner.backward, Upload.commit

    class Late:
        __enter__ = lambda _: may_copy.wait()  # noqa: E731
        __exit__ = lambda *_: None  # noqa: E731

    monkeypatch.setattr(learner.device, "beside_step", Late)
    monkeypatch.setattr(
        learner, "backward", lambda inputs: (backward(inputs), threading.Timer(0.1, may_copy.set).start())[0]
    )
    monkeypatch.setattr(Upload, "commit", lambda *given, **named: may_write.wait() and commit(*given, **named))
    saver, sent = saved(learner, tmp_path), []
    refresh = Refresher().start(learner, sent.append)
    for step in (2, 3):
        learner.update(inputs_for(learner, settings, step), 1e-2)
    assert_equal(safetensors.torch.load(bytes(refresh.result())), expected.weights)
    assert len(sent) == 1 and Checkpoints(Store(tmp_path)).steps() == []
    may_write.set()
    saver.wait()
    assert_equal(tensors_of(State.parse(Checkpoints(Store(tmp_path)).newest().files)), tensors_of(expected))


def test_a_run_in_many_files_resumes_past_damage_and_is_used_without_a_pickle(embedded, tmp_path, monkeypatch, capsys):
    settings = small(steps=9, checkpoint_every=3)
    unbroken = train_locally(embedded, str(tmp_path / "unbroken"), settings)
    use_small_files(monkeypatch)
    run = train_until_crash(embedded, tmp_path / "run", settings, 8)
    files = sorted(tmp_path.glob("run/checkpoints/000000006/*"))
    for file in files:
        (json.loads if file.suffix == ".json" else safetensors.torch.load)(file.read_bytes())
    shards = [file for file in files if file.name.startswith("optimizer-")]
    assert len(shards) > 10 and max(file.stat().st_size for file in shards) < 1.5 * SMALL_FILE
    flip_bit(shards[3])
    for name in ("load", "loads"):
        monkeypatch.delattr(pickle, name)
    monkeypatch.delattr(torch, "load")
    train_locally(embedded, run.url, settings)
    assert f"{shards[3]} is damaged" in capsys.readouterr().err
    assert outcome(run)[:2] == outcome(unbroken)[:2]
    assert_equal(load_model(run.url).weights, load_model(unbroken.url).weights)


def test_a_store_that_is_no_disk_takes_a_checkpoint_in_many_files(tmp_path, monkeypatch):
    use_small_files(monkeypatch)
    learner, url = learner_for(small()), f"memory://{tmp_path.name}"
    saved(learner, url).wait()
    files = Checkpoints(Store(url)).newest().files
    assert len(files) > 5
    assert_equal(State.parse(files).weights, learner.weights())


def test_a_request_saves_or_stops_at_that_step_and_changes_nothing(embedded, tmp_path):
    settings = small(steps=12, checkpoint_every=99, selection={"filter_ratio": 0.5})
    asked = iter(
        [
            CheckpointRequest.NONE,
            CheckpointRequest.SAVE,
            CheckpointRequest.NONE,
            CheckpointRequest.NONE,
            CheckpointRequest.NONE,
            CheckpointRequest.STOP,
        ]
    )
    run = train_locally(embedded, str(tmp_path / "run"), settings, asked.__next__)
    assert run.checkpoints.steps() == [2, 6] and len(run.metrics()) == 6
    assert train_locally(embedded, run.url, settings, lambda: CheckpointRequest.STOP).step == 7
    unbroken = train_locally(embedded, str(tmp_path / "unbroken"), settings)
    assert outcome(train_locally(embedded, run.url, settings)) == outcome(unbroken)


def test_a_failed_refresh_ends_the_run(embedded, tmp_path, monkeypatch):
    def fail(*_):
        raise pairloom.PairloomError("no room")

    monkeypatch.setattr(snapshots.Gathering, "copy", fail)
    with pytest.raises(pairloom.PairloomError, match="no room"):
        train_locally(embedded, str(tmp_path), small(selection={"filter_ratio": 0.5}))


def test_any_number_of_ranks_loads_what_any_other_saved(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    use_small_files(monkeypatch)
    settings = small(DECODER, DENSE)
    learner = learner_for(settings)
    learner.update(inputs_for(learner, settings), 1e-2)
    saved(learner, tmp_path / "one").wait()
    torch.save(expected := tensors_of(learner.state()), tmp_path / "expected.pt")
    torch.multiprocessing.spawn(as_one_of_two_ranks, (tmp_path,), nprocs=2)
    for parallelism in ("ddp", "fsdp"):
        state = State.parse(Checkpoints(Store(tmp_path / parallelism)).at(1).files)
        assert_equal(tensors_of(learner_for(settings, state).state()), expected)


class Watched(UserDict):
    """Counts the bytes of optimizer state that are read."""

    read = 0

    def __getitem__(self, name):
        self.read += len(self.data[name]) * name.startswith("optimizer-")
        return self.data[name]


def as_one_of_two_ranks(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/rendezvous", rank=rank, world_size=2)
    use_small_files(patch := pytest.MonkeyPatch())
    expected, group = torch.load(folder / "expected.pt"), host_group()
    half = sum(tensor.nbytes for tensor in expected["optimizer"].values()) / 2
    for source, parallelism in (("one", "ddp"), ("ddp", "fsdp"), ("fsdp", "fsdp"), ("fsdp", "ddp")):
        files = Watched(Checkpoints(Store(folder / source)).at(1).files)
        learner = learner_for(small(DECODER, DENSE, workers=2, parallelism=parallelism), State.parse(files))
        assert_equal(tensors_of(learner.state()), expected)
        weights = Refresher().start(learner, lambda _: None).result()
        assert_equal(
            safetensors.torch.load(bytes(weights)) if len(weights) else {}, {} if rank else expected["weights"]
        )
        # Each rank copies and writes half, and under FSDP it holds and reads no more than that.
        optimizer = learner.parts()["optimizer.safetensors"]
        assert sum(chunk.values.nbytes for chunk in snapshots.own_chunks(optimizer, 2)) < 1.1 * half
        if parallelism == "fsdp":
            held = (each.to_local() if each.dim() else each for each in optimizer.values())
            assert sum(each.untyped_storage().nbytes() for each in held) < 1.1 * half
            assert source != "fsdp" or half < files.read < 1.3 * half
        if source != "fsdp":
            saved(learner, folder / parallelism).wait()
            wait_for_all(group)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if rank:
        patch.setattr(Upload, "commit", full)
    with pytest.raises(OSError, match="No space"):
        saved(learner, folder / "full").wait()
    assert not list(folder.glob("full/checkpoints/*"))
    dist.destroy_process_group()

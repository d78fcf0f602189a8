"""Breaks runs, and says what a mended one must share with one that never broke."""

import itertools

import pytest

import pairloom
from pairloom.trainer.loop.learner import Learner
from pairloom.trainer.loop.local import train_locally
from pairloom.trainer.runs.requests import CheckpointRequest


def outcome(run):
    metrics = run.metrics().select(["step", "loss", "examples", "learning_rate"])
    return run.selections(), metrics, run.checkpoints.newest("model.safetensors".__eq__).files


def train_until_crash(dataset, out, settings, crash_step):
    """Counts steps from the checkpoint that it starts at. Every step before the crash is logged."""
    update, steps = Learner.update, itertools.count(1)

    def crashing(*arguments):
        if next(steps) == crash_step:
            raise KeyboardInterrupt
        return update(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "update", crashing)
        patch.setattr("pairloom.trainer.runs.logs._SOONEST_SECONDS", 0)
        train_locally(dataset, str(out), settings)
    return pairloom.open_run(out)


def train_and_stop(dataset, out, settings, steps):
    """Counts steps from the checkpoint that it starts at."""
    done = itertools.count(1)
    return train_locally(
        dataset, str(out), settings, lambda: CheckpointRequest.STOP if next(done) == steps else CheckpointRequest.NONE
    )


def flip_bit(file, at=None):
    content = bytearray(file.read_bytes())
    content[len(content) // 2 if at is None else at] ^= 1
    file.write_bytes(content)

"""What leaves the trainer while it goes on: checkpoints, and weights for the scorers.

Each has its own thread and process group, so that a slow store delays no refresh. Every rank must make each call.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain

import numpy as np

from pairloom.trainer.distributed.ranks import host_group, own_rank, wait_for_all
from pairloom.trainer.distributed.snapshots import Gathering, staged_chunks
from pairloom.trainer.loop.learner import Learner
from pairloom.trainer.model.state import SPEC
from pairloom.trainer.runs.checkpoints import Checkpoints
from pairloom.trainer.runs.sharded import save_chunks


class Saver:
    def __init__(self, checkpoints: Checkpoints) -> None:
        self._checkpoints, self._group, self._thread = checkpoints, host_group(), ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None

    def start(
        self,
        step: int,
        seconds: float,
        learner: Learner,
        others: Mapping[str, Future[np.ndarray]],
        logs: Future[None] | None,
    ) -> None:
        """The checkpoint exists once every rank's chunks and `logs`, and the first rank's `others`, are stored."""
        # Or a slow store would fill the memory with copies.
        self.wait()
        copying = self._thread.submit(staged_chunks(learner.parts(), learner.device))
        learner.hold_until(copying)
        spec, checkpoints = learner.student.spec, self._checkpoints

        def save() -> None:
            if logs:
                logs.result()
            try:
                written = save_chunks(copying.result(), partial(checkpoints.write, step), self._group)
            except OSError:
                # A full disk gets its room back, before any rank's error ends the others.
                if own_rank() == 0:
                    checkpoints.remove(step)
                with suppress(RuntimeError):
                    wait_for_all(self._group)
                raise
            if own_rank() == 0:
                files = ((name, content.result().data) for name, content in others.items())
                checkpoints.save(step, seconds, chain([(SPEC, spec.serialized())], files), written)

        self._saving = self._thread.submit(save)

    def check(self) -> bool:
        """Raises what the thread has met so far. Returns whether it is idle."""
        if self._saving and self._saving.done():
            self.wait()
        return not self._saving

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def close(self) -> None:
        """Lets a checkpoint that is under way finish, even if training has failed."""
        self._thread.shutdown()


class Refresher:
    def __init__(self) -> None:
        self._group, self._thread = host_group(), ThreadPoolExecutor(1)

    def start(self, learner: Learner, send: Callable[[np.ndarray], None]) -> Future[np.ndarray]:
        """On the first rank, `send` and the future get the student's weights as the bytes of a safetensors file."""
        gathering = Gathering(learner.own_weights(), learner.device)
        copying = self._thread.submit(gathering.copy)
        learner.hold_until(copying)

        def hand_over() -> np.ndarray:
            copying.result()
            weights = gathering.complete(self._group).numpy()
            if own_rank() == 0:
                send(weights)
            return weights

        return self._thread.submit(hand_over)

    def close(self) -> None:
        self._thread.shutdown(wait=False)

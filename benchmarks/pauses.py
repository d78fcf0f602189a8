"""How long a refresh of the scorers' weights and a checkpoint hold up the step, on two ranks.

    mkdir before && git archive 7d288cd | tar -x -C before
    python -m benchmarks.pauses --before before

An accelerator leaves its host's cores free, so the forward and backward pass is a stand-in: 300 times, it sleeps for a
millisecond and then needs the interpreter again. A pause is the time of some steps that begin with the event, less the
time of as many without it. The steps go on until the background work has ended. The model has 51 million
parameters. The pause means something only on an idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

MODEL = {"width": 768, "heads": 12, "vision_depth": 3, "text_depth": 3, "image_size": 32, "vocabulary": 300}
Event = Callable[[], Callable[[], bool]]
"""Starts it, and returns whether it has ended."""


def events_before(learner: Any, checkpoints: Any) -> dict[str, Event]:
    """As that commit's loop made them."""
    import torch.distributed as dist

    lagged = {}

    def refresh() -> Callable[[], bool]:
        learner.lend_weights(lambda weights: lagged.update({"scoring-0.safetensors": weights()}))
        return lambda: True

    def checkpoint() -> Callable[[], bool]:
        state = learner.state()
        dist.barrier()
        if dist.get_rank() == 0:
            checkpoints.save(1, 0.0, chain(state.files(), lagged.items()))
        return lambda: True

    return {"refresh": refresh, "checkpoint": checkpoint}


def events_now(learner: Any, checkpoints: Any) -> dict[str, Event]:
    from pairloom.trainer.loop.background import Refresher, Saver

    refresher, saver, lagged = Refresher(), Saver(checkpoints), {}

    def refresh() -> Callable[[], bool]:
        lagged["scoring-0.safetensors"] = weights = refresher.start(learner, lambda _: None)
        return lambda: weights.done() and weights.result() is not None

    def checkpoint() -> Callable[[], bool]:
        saver.start(1, 0.0, learner, lagged, None)
        return saver.check

    return {"refresh": refresh, "checkpoint": checkpoint}


def stand_in_pass(learner: Any, _: Any) -> dict[str, Any]:
    import torch

    for _ in range(300):
        time.sleep(0.001)
    learner.parameters["logit_bias"].grad = torch.zeros(())
    return {"loss": torch.zeros(())}


def as_rank(rank: int, folder: str, parallelism: str, rounds: int) -> None:
    import torch
    import torch.distributed as dist

    from pairloom.curation.core.store import Store
    from pairloom.curation.models.devices import Device
    from pairloom.trainer.config.settings import TrainSettings
    from pairloom.trainer.loop.learner import Learner
    from pairloom.trainer.model.initialization import untrained_model
    from pairloom.trainer.model.state import State
    from pairloom.trainer.model.student import ModelSpec
    from pairloom.trainer.runs.checkpoints import Checkpoints

    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/rendezvous", rank=rank, world_size=2)
    settings = TrainSettings().changed({"model": MODEL, "workers": 2, "batch_size": 2, "parallelism": parallelism})
    model = untrained_model(settings.model, iter([]), 0)
    learner: Any = Learner(
        State(ModelSpec(model.architecture, model.preprocessor), model.weights), settings, Device("cpu")
    )
    pixels, tokens = torch.zeros(1, 32, 32, 3, dtype=torch.uint8), torch.ones(1, 20, dtype=torch.int64)
    learner.update({"pixels": pixels.numpy(), "tokens": tokens.numpy()}, 1e-3)
    learner.backward = partial(stand_in_pass, learner)
    make = events_before if hasattr(learner, "lend_weights") else events_now

    def clocks() -> torch.Tensor:
        return torch.tensor([time.perf_counter(), time.thread_time(), time.process_time()], dtype=torch.float64)

    def timed(event: Event, least: int) -> tuple[torch.Tensor, int]:
        dist.barrier()
        started, has_ended, steps, is_busy = clocks(), event(), 0, torch.tensor(1)
        while is_busy or steps < least:
            learner.update({}, 1e-3)
            dist.all_reduce(is_busy := torch.tensor(int(not has_ended())))
            steps += 1
        return clocks() - started, steps

    extras: dict[str, list[torch.Tensor]] = {}
    events = make(learner, Checkpoints(Store(f"{folder}/run")))
    for name, event in [*events.items()] * rounds:
        took, steps = timed(event, 1)
        dist.all_reduce(extra := took - timed(lambda: lambda: True, steps)[0], dist.ReduceOp.MAX)
        extras.setdefault(name, []).append(extra)
    if rank == 0:
        print(json.dumps({name: torch.stack(each).median(0).values.tolist() for name, each in extras.items()}))
    dist.destroy_process_group()


def measured(code: Path, parallelism: str, rounds: int) -> dict[str, list[float]]:
    environment = os.environ | {
        "PYTHONPATH": str(code.resolve()),
        "GLOO_SOCKET_IFNAME": "lo",
        "PYTHONWARNINGS": "ignore",
    }
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-P", __file__, f"--rounds={rounds}", "--as-rank"]
        ranks = [
            subprocess.Popen([*command, rank, folder, parallelism], env=environment, stdout=subprocess.PIPE)
            for rank in "01"
        ]
        first, _ = (each.communicate()[0] for each in ranks)
        return json.loads(first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--before", type=Path, help="a folder with the earlier code")
    parser.add_argument("--parallelism", nargs="+", default=["ddp", "fsdp"])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--as-rank", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.as_rank:
        rank, folder, parallelism = arguments.as_rank
        as_rank(int(rank), folder, parallelism, arguments.rounds)
        return
    print(f"{'seconds, on the slower rank':29}{'pause':>12}{'CPU of the step':>18}{'all CPU':>18}")
    for parallelism in arguments.parallelism:
        for name, code in {"before": arguments.before, "now": Path(__file__).parents[1]}.items():
            if code:
                for event, seconds in measured(code, parallelism, arguments.rounds).items():
                    print(f"{parallelism:5}{event:11}{name:7}", *(f"{each:17.3f}" for each in seconds), flush=True)


if __name__ == "__main__":
    main()

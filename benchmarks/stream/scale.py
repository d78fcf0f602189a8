"""What each process does in a step at 64 ranks and batch 32,768, one role after another, with stand-in models.

python -m benchmarks.stream.scale WORK      (after benchmarks.stream.rate has made WORK/dataset)
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa
import torch

from benchmarks.timing import timed
from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import vector_column, with_columns
from pairloom.curation.dataset.manifest import Reference
from pairloom.curation.dataset.reader import Dataset, open_dataset
from pairloom.curation.models.inputs import Preprocessor
from pairloom.curation.selection import joint
from pairloom.curation.selection.choice import Choice, by_lanes
from pairloom.curation.selection.decoders import Decoders
from pairloom.curation.selection.embedded import Embedded
from pairloom.curation.selection.order import Order
from pairloom.curation.selection.plan import ScoringJob, ScoringPlan, plan_scoring
from pairloom.curation.selection.receiver import Receiver
from pairloom.curation.selection.scorer import Scored, Scorer, ScoringModel
from pairloom.curation.selection.settings import SelectionSettings
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.distributed.cluster.launch import NO_TELEMETRY, OWN_CLUSTER, Launch
from pairloom.trainer.runs.logs import Log

RANKS, BATCH, STEPS, WIDTH, SAMPLES, OWN = 64, 32_768, 32, 768, 20_000_000, 17
PIXELS = Preprocessor(image_size=224, resample=2, tokenizer_json=b"", pad_token="", context_length=0)
ACID = SelectionSettings(screen=False, filter_ratio=0.5, scorers=RANKS, ahead=2, languages=("en=0.9",))


def vectors(count: int) -> np.ndarray:
    return np.random.default_rng(count).standard_normal((count, WIDTH), np.float32) / np.float32(WIDTH**0.5)


def large_dataset(small: Dataset) -> Dataset:
    """Its shards over and over, with made-up embeddings, and one text in ten called German."""
    parts = []
    for part in small.manifest.parts:
        assert part.samples
        samples = small.store.read_table(part.samples.path)
        texts = [
            [first | {"score": 0.1, "lang": "en" if row % 10 else "de"}]
            for row, (first, *_) in enumerate(samples["texts"].to_pylist())
        ]
        column = vector_column(vectors(len(samples)).astype(np.float16))
        lists = pa.ListArray.from_arrays(np.arange(len(samples) + 1, dtype=np.int32), column)
        tables = {
            "samples": with_columns(samples, texts=texts),
            "embeddings": pa.table({"image_embedding": column, "text_embeddings": lists}),
        }
        parts.append(
            part.model_copy(update={name: small.store.put_table("made-up", its) for name, its in tables.items()})
        )
    reference = Reference(model="", revision="", preprocessing="", precision="", scale=10, bias=-10)
    changes = {"parts": parts * (SAMPLES // len(small)), "reference": reference}
    return Dataset(small.store, small.manifest.model_copy(update=changes))


def report(role: str, steps: int, step: Callable[[int], Any], decoders: Decoders | None = None) -> None:
    """The mean of all steps, with all of the process's threads."""
    read, read_spans = [], Store._read_spans

    def counted(*arguments: Any) -> list[bytes]:
        read.append(sum(map(len, spans := read_spans(*arguments))))
        return spans

    with mock.patch.object(Store, "_read_spans", counted):
        started = time.process_time()
        for number in range(1, steps + 1):
            step(number)
        figures = {"cpu_s": time.process_time() - started, "read_mb": sum(read) / 1e6, "requests": len(read)}
    if decoders:
        figures["decoders_cpu_s"] = timed(decoders.close)["cpu"]
    print(role, json.dumps({name: round(total / steps, 3) for name, total in figures.items()}), flush=True)


def plan_for(dataset: Dataset, settings: SelectionSettings) -> ScoringPlan:
    job = ScoringJob(datasets=[dataset], settings=settings, batch_size=BATCH, steps=STEPS, ranks=RANKS, seed=0)
    plan = plan_scoring(job)
    # To the end of a window, so that all that is read is used.
    last_step = Order(plan.supplies[0], OWN, [0]).window(STEPS).steps[-1]
    return replace(plan, job=replace(job, steps=last_step))


def rank(role: str, steps: int, deliver: Callable[[int], Any], folder: str) -> None:
    decoders, log = Decoders(1), Log(Store(folder), OWN)

    def step(number: int) -> None:
        pairs, jpegs, offered, _ = deliver(number)
        decoders.pixels(PIXELS, pairs["sample"].to_pylist(), jpegs)
        log.add({"step": number}, pairs, offered)

    report(role, steps, step, decoders)


def as_every_scorer(scored: Scored) -> list[Scored]:
    """With embeddings of one number, since moving and multiplying them is the accelerator's work."""
    narrow = Embedded(*[np.ones((len(scored.picks), 1), np.float32)] * 2, 10, -10)
    slices = [scored._replace(picks=scored.picks.copy(), student=narrow, reference=narrow) for _ in range(RANKS)]
    for lane, piece in enumerate(slices):
        piece.picks["lane"] = lane
    return slices


def coordinator(choice: Choice, folder: str) -> None:
    """The real actor, with one idle actor in the place of every scorer."""
    import psutil
    import ray

    from pairloom.curation.selection.actors import Coordinator
    from pairloom.trainer.distributed.cluster.driver import _start_on_loopback

    class Idle:
        def score(self, *_: Any) -> None: ...

        def choose(self, *_: Any) -> Choice:
            return choice

    class Watched(Coordinator):
        async def cpu(self) -> float:
            return sum(psutil.Process().cpu_times()[:2])

    _start_on_loopback(Launch(run="", dataset="", settings=TrainSettings(), address=None), Path(folder))
    actor = ray.remote(Watched).remote([ray.remote(Idle).remote()] * RANKS)
    ray.get([actor.begin.remote([ray.put(None)], ACID, RANKS), actor.take_weights.remote(0, [ray.put(None)])])
    started = ray.get(actor.cpu.remote())
    for _ in range(STEPS):
        ray.get([actor.choice.remote(1, number) for number in range(RANKS)])
    print("coordinator", json.dumps({"cpu_s": round((ray.get(actor.cpu.remote()) - started) / STEPS, 3)}))
    ray.shutdown()


def main() -> None:
    os.environ.update(NO_TELEMETRY | OWN_CLUSTER)
    torch.set_num_threads(1)
    dataset = large_dataset(small := open_dataset(Path(sys.argv[1], "dataset")))
    stored = sum(part.shard.size for part in small.manifest.parts if part.shard) / len(small)
    print(f"a rank's share of a batch is {stored * BATCH / RANKS / 1e6:.1f} MB")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        for name, languages in (("uniform", ()), ("uniform with language shares", ACID.languages)):
            plan = plan_for(dataset, SelectionSettings(policy="uniform", languages=languages))
            with closing(Receiver(plan, OWN)) as own:
                rank(f"rank, {name}", plan.job.steps, own.unaided, folder)

        plan, decoders, seen = plan_for(dataset, ACID), Decoders(1), vectors(2 * BATCH // RANKS)
        scorer, student = (
            Scorer(plan, OWN, decoders=decoders),
            ScoringModel(PIXELS, lambda *_: Embedded(seen, seen, 10, -10)),
        )
        last: dict[str, Any] = {}

        def score(step: int) -> None:
            last["scored"] = scorer.score(step, student)
            last["chosen"] = scorer.hand_over(step, last["scored"].picks[::2])

        report("scorer", plan.job.steps, score, decoders)
        rank("rank, ACID", STEPS // 4, lambda _: (*last["chosen"], last["scored"].offered, 0), folder)
        slices = as_every_scorer(last["scored"])
        with mock.patch.object(joint, "_as_negatives", lambda *_: 0):
            report("the scorer whose turn it is to choose", STEPS // 4, lambda step: scorer.choose(step, slices))
            choice = scorer.choose(1, slices)
        print("hand-overs in a step:", sum(len(list(by_lanes(its))) for its in np.split(choice.picks, RANKS)))
        coordinator(choice, folder)


if __name__ == "__main__":
    main()

"""One short run, timed and scored."""

import tempfile
import time
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from pydantic import BaseModel

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.selection.plan import LiveModel
from pairloom.curation.selection.shares import split_samples
from pairloom.curation.selection.window import Window
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.evaluation.features import load_encoder
from pairloom.trainer.evaluation.recall import recall
from pairloom.trainer.evaluation.retrieval import KS, evaluate_retrieval
from pairloom.trainer.loop.local import train_locally

FORMAT = 1


class Trial(BaseModel, frozen=True):
    format: int = FORMAT
    policy: str
    seed: int
    steps: int
    examples: int
    seconds: float
    """Of the whole run. Scoring and training take turns on the same cores, so both count."""
    seconds_per_step: float
    recalls: dict[int, float]
    """By k, as the mean of both directions and of the languages."""

    @property
    def score(self) -> float:
        return fmean(self.recalls.values())

    def steps_within(self, seconds: float) -> int:
        return max(1, round(self.steps + (seconds - self.seconds) / self.seconds_per_step))


@dataclass(frozen=True)
class Trials:
    """Keeps each result, so that an interrupted series goes on where it stopped."""

    dataset: Dataset
    store: Store
    validation: str | None
    """A source to score on. Without one, the samples of `selection.held_out`."""

    def result(self, settings: TrainSettings) -> Trial:
        name = f"trials/{digest(self.dataset.manifest.parts, self.validation, settings)}.json"
        if not self.store.exists(name):
            self.store.write(name, self._run(settings).model_dump_json().encode())
        return self.store.read_record(name, Trial, FORMAT)

    def warm_up(self, settings: TrainSettings) -> None:
        """The first run in a process pays for imports and cold caches, and would seem slower than its policy is."""
        with tempfile.TemporaryDirectory() as folder:
            train_locally(self.dataset, folder, settings.model_copy(update={"steps": 2}))

    def _run(self, settings: TrainSettings) -> Trial:
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            run = train_locally(self.dataset, folder, settings.model_copy(update={"checkpoint_every": settings.steps}))
            seconds, last = time.perf_counter() - started, run.metrics().to_pylist()[-1]
            return Trial(
                policy=settings.selection.policy,
                seed=settings.seed,
                steps=settings.steps,
                examples=last["examples"],
                seconds=seconds,
                seconds_per_step=last["seconds"] / settings.steps,
                recalls=self._recalls(folder, settings),
            )

    def _recalls(self, run: str, settings: TrainSettings) -> dict[int, float]:
        device = "auto" if settings.device == "xla" else settings.device
        if self.validation:
            languages = evaluate_retrieval(run, self.validation, device=device).values()
            ways = ("image_to_text", "text_to_image")
            return {k: fmean(scores[f"{way}_r{k}"] for scores in languages for way in ways) for k in KS}
        _, held_out = split_samples(self.dataset, settings.selection)
        window = Window(self.dataset, held_out, settings.selection, with_embeddings=False)
        rows = np.arange(len(window))
        pairs = window.offer(rows, np.random.default_rng(0)).pairs
        images, texts, *_ = LiveModel(self.dataset, load_encoder(run, device, "auto")).embed(pairs)
        both_ways = np.mean([recall(images, rows, texts, rows, KS), recall(texts, rows, images, rows, KS)], axis=0)
        return dict(zip(KS, both_ways.tolist(), strict=True))

"""One short run, timed and scored."""

import tempfile
import time
from collections import Counter
from contextlib import suppress
from statistics import fmean

from pydantic import BaseModel

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.reader import Dataset
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.evaluation.features import load_encoder
from pairloom.trainer.evaluation.retrieval import Retrieval
from pairloom.trainer.loop.local import train_locally
from pairloom.trainer.model.loading import newest_files
from pairloom.trainer.model.state import SPEC, WEIGHTS
from pairloom.trainer.reports.ablation.inputs import model_names, model_revision
from pairloom.trainer.reports.ablation.validation import HeldOut, both_ways
from pairloom.trainer.runs.run import Run, create_run, open_run
from pairloom.trainer.runs.scores import Evaluation

FORMAT = 2
# A series has up to thirty trials, and as many of B/16's size would fill 45 GB.
_LARGEST_KEPT_BYTES = 200 << 20


class Training(BaseModel, frozen=True):
    format: int = FORMAT
    policy: str
    seed: int
    steps: int
    examples: int
    seconds: float
    """Of the whole run. Scoring and training take turns on the same cores, so both count."""
    seconds_per_step: float

    def steps_within(self, seconds: float) -> int:
        return max(1, round(self.steps + (seconds - self.seconds) / self.seconds_per_step))


class Trial(Training, frozen=True):
    recalls: dict[int, float]
    """By k, as the mean of both directions and of the languages."""
    chance: dict[int, float]
    identity: str
    """Of the set that it was scored on."""
    sizes: dict[str, int]

    @property
    def score(self) -> float:
        return fmean(self.recalls.values())


class Trials:
    """Keeps each model under all that its training read, and beside it its result on each set.

    So an interrupted series goes on where it stopped, and other validation data costs no training.
    """

    def __init__(self, dataset: Dataset, store: Store, validation: str | None) -> None:
        """Without a source as `validation`, trials are scored on the samples of `selection.held_out`."""
        self.dataset, self.store, self.validation = dataset, store, validation
        self._identity = Retrieval(validation).identity() if validation else None
        self._revisions: dict[str, str] = {}
        self._warm_up: TrainSettings | None = None
        self._work: dict[str, str] = {}

    @property
    def work(self) -> dict[str, int]:
        """How many of the results so far took training, scoring alone, or neither."""
        counts = Counter(self._work.values())
        return {kind: counts[kind] for kind in ("trained", "scored_again", "reused")}

    def result(self, settings: TrainSettings) -> Trial:
        manifest, models = self.dataset.manifest, model_names(settings)
        self._revisions |= {name: model_revision(name) for name in models if name not in self._revisions}
        revisions = [self._revisions[name] for name in models]
        folder = f"trials/{digest(manifest.version, manifest.parts, manifest.reference, revisions, settings)}"
        name = f"{folder}/scores/{self._identity or 'held-out'}.json"
        if self.store.exists(name):
            self._work.setdefault(name, "reused")
            return self.store.read_record(name, Trial, FORMAT)
        with tempfile.TemporaryDirectory() as scratch:
            kept = self._kept(folder)
            training, run = kept or self._train(settings, scratch, folder)
            trial = self._scored(training, run, settings)
        self.store.write(name, trial.model_dump_json().encode())
        self._work[name] = "scored_again" if kept else "trained"
        return trial

    def warm_up(self, settings: TrainSettings) -> None:
        """Has two untimed steps come before the next training, if there is any.

        The first run in a process pays for imports and cold caches, and would seem slower than its policy is.
        """
        self._warm_up = settings.model_copy(update={"steps": 2})

    def _kept(self, folder: str) -> tuple[Training, Run] | None:
        """None if the model was too large to keep, or has been deleted or damaged."""
        with suppress(PairloomError, FileNotFoundError):
            training = self.store.read_record(f"{folder}/training.json", Training, FORMAT)
            if (run := open_run(self.store.url(f"{folder}/model"))).is_finished():
                return training, run
        return None

    def _train(self, settings: TrainSettings, scratch: str, folder: str) -> tuple[Training, Run]:
        if self._warm_up:
            train_locally(self.dataset, f"{scratch}/warm-up", self._warm_up)
            self._warm_up = None
        started = time.perf_counter()
        run = train_locally(
            self.dataset, f"{scratch}/run", settings.model_copy(update={"checkpoint_every": settings.steps})
        )
        seconds, last = time.perf_counter() - started, run.metrics().to_pylist()[-1]
        training = Training(
            policy=settings.selection.policy,
            seed=settings.seed,
            steps=settings.steps,
            examples=last["examples"],
            seconds=seconds,
            seconds_per_step=last["seconds"] / settings.steps,
        )
        for name in model_names(settings):
            _check_unchanged(name, self._revisions[name], model_revision(name))
        self.store.remove(f"{folder}/model")
        step, _, files = newest_files(run, WEIGHTS, SPEC)
        if sum(map(len, files.values())) <= _LARGEST_KEPT_BYTES:
            self.store.write(f"{folder}/training.json", training.model_dump_json().encode())
            create_run(Store(self.store.url(f"{folder}/model")), run.record).checkpoints.save(
                step, seconds, files.items()
            )
        return training, run

    def _scored(self, training: Training, run: Run, settings: TrainSettings) -> Trial:
        data = Retrieval(self.validation) if self.validation else HeldOut(self.dataset, settings.selection)
        scores = data.scores(load_encoder(run.url, "auto" if settings.device == "xla" else settings.device, "auto"))
        evaluation = Evaluation.of_result("retrieval", identity := data.identity(), scores)
        if self.validation:
            _check_unchanged(self.validation, self._identity, identity)
        return Trial(
            **dict(training),
            recalls=both_ways(evaluation.scores),
            chance=both_ways(evaluation.chance),
            identity=identity,
            sizes=evaluation.sizes,
        )


def _check_unchanged(name: str, before: str | None, now: str) -> None:
    if now != before:
        raise PairloomError(f"{name} changed during the trials, so they cannot be compared; run the command again")

"""Training and selection in one process, without Ray: for short trials, and for the actors to agree with."""

from collections.abc import Callable

import torch

from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.models.devices import Device
from pairloom.curation.selection.plan import ScoringPlan
from pairloom.curation.selection.scorer import Delivery, Scorer
from pairloom.curation.storage import Store
from pairloom.trainer.batches import Feed, scoring_plan
from pairloom.trainer.loop import train_rank
from pairloom.trainer.runs import Run, RunRecord, create_run, is_run, open_run
from pairloom.trainer.settings import TrainSettings
from pairloom.trainer.students import Description


class LocalFeed(Feed):
    def __init__(self, settings: TrainSettings, description: Description, plan: ScoringPlan) -> None:
        super().__init__(plan.job.dataset, settings, description, rank=0)
        self._scorers = [Scorer(plan, share.index) for share in plan.shares]

    def _request(self, step: int) -> Callable[[], list[Delivery]]:
        weights = self.lagged.get(self._selection.weights_step(step))
        choice = self._scorers[0].choose(step, *(scorer.score(step, weights) for scorer in self._scorers))
        return [scorer.deliver(step, choice, self.rank) for scorer in self._scorers].copy

    def _send(self, step: int, weights: bytes) -> None:
        """The scorers read `lagged` directly."""


def train_locally(dataset: Dataset, out: str, settings: TrainSettings) -> Run:
    device = Device(settings.device)

    def start_feed(settings: TrainSettings, description: Description) -> Feed:
        scoring_device = "cuda" if device.kind == "cuda" else "cpu"
        plan = scoring_plan(dataset, settings, description, scoring_device, torch.get_num_threads())
        return LocalFeed(settings, description, plan)

    record = RunRecord(
        dataset=dataset.url, dataset_version=dataset.version, dataset_digest="", recipe="tiny", settings=settings
    )
    run = open_run(out) if is_run(Store(out)) else create_run(Store(out), record)
    train_rank(run, dataset, settings, device, start_feed)
    return run

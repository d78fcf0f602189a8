"""Training and selection in one process, without Ray: for short trials, and for the actors to agree with."""

from collections.abc import Callable, Iterator
from contextlib import closing

from pairloom.curation.core.store import Store
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.models.devices import Device
from pairloom.curation.selection.choice import Delivery
from pairloom.curation.selection.decoders import Decoders
from pairloom.curation.selection.local import LocalScorers
from pairloom.curation.selection.plan import ScoringPlan, plan_scoring
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.data.feed import Feed, StepInputs
from pairloom.trainer.loop.inputs import InputMaker
from pairloom.trainer.loop.preflight import check_phases
from pairloom.trainer.loop.scoring import scoring_job
from pairloom.trainer.loop.train import train_rank
from pairloom.trainer.model.student import ModelSpec
from pairloom.trainer.runs.requests import CheckpointRequest
from pairloom.trainer.runs.run import Run, RunRecord, claimed, create_run, is_run, open_run


class LocalFeed(Feed):
    def __init__(self, settings: TrainSettings, spec: ModelSpec, plan: ScoringPlan) -> None:
        super().__init__(plan, InputMaker(settings, spec, 0, Decoders(samples=plan.samples)), 0, plan.job.device)
        self._scorers = LocalScorers(plan, self._receiver)

    def batches(self, first_step: int) -> Iterator[StepInputs]:
        with closing(self._scorers):
            yield from super().batches(first_step)

    def _request(self, step: int) -> Callable[[], Delivery]:
        weights = self.lagged.get(self._selection.weights_step(step))
        return self._scorers.request(step, weights.result() if weights else None)


def train_locally(
    dataset: Dataset, out: str, settings: TrainSettings, requests: Callable[[], CheckpointRequest] | None = None
) -> Run:
    check_phases(settings)
    device = Device(settings.device)

    def start_feed(settings: TrainSettings, spec: ModelSpec) -> Feed:
        job = scoring_job(
            [dataset, *run.further_datasets()], settings, spec, "cuda" if device.kind == "cuda" else "cpu"
        )
        return LocalFeed(settings, spec, plan_scoring(job))

    record = RunRecord(
        dataset=dataset.url,
        dataset_version=dataset.version,
        dataset_digest=dataset.manifest.identity,
        recipe="tiny",
        settings=settings,
    )
    with claimed(store := Store(out)):
        run = open_run(out) if is_run(store) else create_run(store, record)
        run.recover()
        train_rank(run, dataset, settings, device, start_feed, requests=requests)
    return run

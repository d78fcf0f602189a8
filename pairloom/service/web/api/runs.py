"""Training runs and their curves."""

from typing import Any

from fastapi import APIRouter

from pairloom.curation.core.config import flattened
from pairloom.service import places
from pairloom.service.web.access import Admin, Running
from pairloom.service.web.api.parameters import Number
from pairloom.trainer.reports.charts import curves_of
from pairloom.trainer.runs.run import open_run
from pairloom.trainer.runs.scores import Evaluation, logged_evaluations

router = APIRouter(prefix="/api/runs", tags=["runs"])


class RunView(places.Listed):
    dataset: str
    dataset_version: int
    recipe: str
    settings: dict[str, Any]
    checkpoints: list[int]
    curves: dict[str, list[float | None]]
    evaluations: list[Evaluation]
    """The latest of each kind, with its set's identity, size and chance levels."""


@router.get("")
def list_runs(service: Running) -> list[places.Listed]:
    return places.listed(service.database, "run")


@router.post("", status_code=201)
def add_run(new: places.New, service: Running, token: Admin) -> places.Listed:
    """List a run that was started from the command line."""
    with service.policy.confining():
        location = open_run(service.policy.located_exactly(new.location)).url
    return places.add(service.database, "run", location, token.name)


@router.delete("/{number}", status_code=204)
def unlist_run(number: Number, service: Running, token: Admin) -> None:
    """Its files stay."""
    places.forget(service.database, "run", number, token.name)


@router.get("/{number}")
def show_run(number: Number, service: Running) -> RunView:
    """Each curve has at most 300 points, the means of equal spans of steps."""
    location = places.location_of(service.database, "run", number)
    with service.policy.confining():
        metrics = (run := open_run(location)).metrics()
        return RunView(
            id=number,
            location=location,
            dataset=run.record.dataset,
            dataset_version=run.record.dataset_version,
            recipe=run.record.recipe,
            settings=flattened(run.record.settings.model_dump(mode="json")),
            checkpoints=sorted(run.checkpoints.steps()),
            curves=curves_of(metrics),
            evaluations=list({each.kind: each for _, each in logged_evaluations(metrics)}.values()),
        )

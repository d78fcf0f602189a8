"""The pages. They show what the API returns, and their buttons call it."""

import json
from typing import Any, get_args

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from pairloom.api.explain import explanation_text
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.filters.presets import PRESETS
from pairloom.service import places, tokens
from pairloom.service.fields import Line
from pairloom.service.jobs.queue import State
from pairloom.service.jobs.schedules import timezones
from pairloom.service.review_queue import Verdict
from pairloom.service.web.access import COOKIE, Admin, Running
from pairloom.service.web.api import administration, datasets, jobs, runs, schedules
from pairloom.service.web.api.parameters import Before, Number, Offset, OptionalNumber
from pairloom.service.web.rendering import page
from pairloom.trainer.config.recipes import DEFAULT_RECIPE, RECIPES
from pairloom.trainer.reports.charts import line_chart

router = APIRouter(include_in_schema=False)
_ROWS = 50
# The page comes from the dataset's folder, so it gets no script and an origin of its own.
_REPORT_POLICY = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'"


@router.get("/")
def jobs_page(
    request: Request,
    service: Running,
    state: State | None = None,
    schedule: OptionalNumber = None,
    before: Before = None,
) -> Response:
    found = jobs.list_jobs(service, state=state, schedule=schedule, before=before, limit=_ROWS)
    return page(request, "jobs", jobs=found, state=state, states=get_args(State), more=len(found) == _ROWS)


@router.get("/jobs/new")
def new_job_page(request: Request, service: Running, _: Admin, dataset: Line = "", repeat: bool = False) -> Response:
    choices = {"presets": PRESETS, "recipes": RECIPES, "recipe": DEFAULT_RECIPE, "timezones": timezones()}
    return page(request, "new_job", dataset=dataset, repeat=repeat, roots=service.policy.roots, **choices)


@router.get("/jobs/{number}")
def job_page(request: Request, number: Number, service: Running) -> Response:
    job = jobs.show_job(number, service)
    dataset = places.number_of(service.database, "dataset", job.dataset)
    run = places.number_of(service.database, "run", job.target)
    return page(request, "job", job=job, log=jobs.read_log(number, service).text, dataset=dataset, run=run)


@router.get("/schedules")
def schedules_page(request: Request, service: Running) -> Response:
    found = [(one, jobs.list_jobs(service, schedule=one.id, limit=1)) for one in schedules.list_schedules(service)]
    return page(request, "schedules", schedules=found)


@router.get("/schedules/{number}")
def schedule_page(request: Request, number: Number, service: Running, _: Admin) -> Response:
    schedule = schedules.show_schedule(number, service)
    steps = json.dumps(schedule.steps, indent=2, ensure_ascii=False)
    return page(request, "schedule", schedule=schedule, steps=steps, timezones=timezones())


@router.get("/datasets")
def datasets_page(request: Request, service: Running) -> Response:
    return page(request, "places", kind="dataset", places=datasets.list_datasets(service))


@router.get("/datasets/{number}")
def dataset_page(request: Request, number: Number, service: Running, name: Line = "") -> Response:
    dataset = datasets.show_dataset(number, service)
    try:
        story = name and explanation_text(datasets.explain_name(number, name, service))
    except PairloomError as error:
        story = str(error)
    recent = jobs.list_jobs(service, dataset=dataset.location, limit=10)
    return page(request, "dataset", dataset=dataset, name=name, story=story, jobs=recent)


@router.get("/datasets/{number}/report")
def report_page(number: Number, service: Running, version: OptionalNumber = None) -> Response:
    with datasets.opened(service, number, version) as dataset:
        content = dataset.store.read(dataset.manifest.report_page.path)
    return HTMLResponse(content, headers={"Content-Security-Policy": _REPORT_POLICY})


@router.get("/datasets/{number}/review")
def review_page(
    request: Request,
    number: Number,
    service: Running,
    verdict: Verdict = "doubtful",
    name: Line = "",
    offset: Offset = 0,
) -> Response:
    pairs = datasets.list_pairs_to_review(number, service, verdict, name, offset)
    return page(
        request, "review", dataset=_listed(service, number), pairs=pairs, verdict=verdict, name=name, offset=offset
    )


@router.get("/datasets/{number}/takedown")
def takedown_page(request: Request, number: Number, service: Running, _: Admin, name: Line = "") -> Response:
    return page(request, "takedown", dataset=_listed(service, number), name=name)


@router.get("/runs")
def runs_page(request: Request, service: Running) -> Response:
    return page(request, "places", kind="run", places=runs.list_runs(service))


@router.get("/runs/{number}")
def run_page(request: Request, number: Number, service: Running) -> Response:
    run = runs.show_run(number, service)
    drawn = {name: values for name, values in run.curves.items() if name not in ("step", "seconds")}
    points: dict[str, Any] = {
        name: list(zip(run.curves["step"], values, strict=True)) for name, values in drawn.items()
    }
    return page(
        request, "run", run=run, charts={name: line_chart({name: points[name]}, "step", name) for name in drawn}
    )


@router.get("/access")
def access_page(request: Request, service: Running, token: Admin, before: Before = None) -> Response:
    events = administration.read_audit_log(service, token, before, _ROWS)
    listed = administration.list_tokens(service, token)
    return page(request, "access", tokens=listed, roles=tokens.ROLES, events=events, more=len(events) == _ROWS)


@router.post("/sign-out", status_code=204)
def sign_out(request: Request, response: Response, service: Running) -> None:
    with service.database.writing() as session:
        tokens.sign_out(session, request.cookies.get(COOKIE, ""))
    response.delete_cookie(COOKIE)


def _listed(service: Running, number: int) -> places.Listed:
    return places.Listed(id=number, location=places.location_of(service.database, "dataset", number))

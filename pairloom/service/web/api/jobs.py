"""Submit, list, follow, cancel and retry jobs."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Self

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict
from sqlalchemy import select
from sqlalchemy.orm import defer

from pairloom.service.fields import Body, Id, Text
from pairloom.service.jobs import queue
from pairloom.service.jobs.folder import LogPiece, Progress
from pairloom.service.jobs.specs import Steps
from pairloom.service.jobs.webhooks import checked_webhook
from pairloom.service.service import Service
from pairloom.service.state.database import newest, row_of
from pairloom.service.state.tables import Job, WebhookDelivery
from pairloom.service.web.access import Admin, Running
from pairloom.service.web.api.parameters import Before, Limit, Number, OptionalNumber

router = APIRouter(prefix="/api/jobs", tags=["jobs"])


class Submission(Body):
    steps: Steps
    """Each becomes a job that starts once the one before has succeeded."""
    after: Id | None = None
    """A job that must succeed before the first step."""
    webhook: Text | None = None
    """Gets a POST when each of the jobs ends."""


class JobSummary(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: int
    kind: str
    dataset: str
    target: str
    state: queue.State
    message: str | None
    submitted_by: str
    after: int | None
    schedule: int | None
    created: datetime
    started: datetime | None
    finished: datetime | None
    progress: Progress | None = None

    @classmethod
    def of(cls, job: Job, service: Service) -> Self:
        view = cls.model_validate(job)
        if job.state == "running":
            view.progress = queue.folder_of(service.home, job).progress()
        return view


class WebhookCall(BaseModel, from_attributes=True):
    attempts: int
    due: datetime | None
    error: str | None


class JobDetails(JobSummary):
    spec: dict[str, Any]
    exit_code: int | None
    interruptions: int
    output: str = ""
    followers: list[int] = []
    webhook_calls: list[WebhookCall] = []


def summaries(jobs: Sequence[Job], service: Service) -> list[JobSummary]:
    return [JobSummary.of(job, service) for job in jobs]


@router.post("", status_code=201)
def submit_jobs(submission: Submission, service: Running, token: Admin) -> list[JobSummary]:
    if submission.webhook:
        checked_webhook(submission.webhook, service.policy)
    steps = [spec.admitted(service.policy) for spec in submission.steps]
    with service.database.writing() as session:
        jobs = queue.submit(session, steps, token.name, after=submission.after, webhook=submission.webhook)
    return summaries(jobs, service)


@router.get("")
def list_jobs(
    service: Running,
    state: queue.State | None = None,
    dataset: Text | None = None,
    schedule: OptionalNumber = None,
    before: Before = None,
    limit: Limit = 50,
) -> list[JobSummary]:
    """Newest first."""
    wanted = {"state": state, "dataset": dataset and service.policy.located(dataset), "schedule": schedule}
    query = newest(Job, limit, before).filter_by(**{name: value for name, value in wanted.items() if value})
    return summaries(service.database.all(query.options(defer(Job.spec))), service)


@router.get("/{number}")
def show_job(number: Number, service: Running) -> JobDetails:
    with service.database.reading() as session:
        details = JobDetails.of(job := row_of(session, Job, number), service)
        details.followers = list(session.scalars(select(Job.id).where(Job.after == number)))
        calls = session.scalars(
            select(WebhookDelivery).where(WebhookDelivery.job == number).order_by(WebhookDelivery.id)
        )
        details.webhook_calls = list(map(WebhookCall.model_validate, calls))
    details.output = queue.folder_of(service.home, job).result()
    return details


@router.get("/{number}/log")
def read_log(number: Number, service: Running, offset: Annotated[int | None, Query(ge=0)] = None) -> LogPiece:
    """Up to 64 KiB from `offset`, or the end of the log. To follow it, pass each answer's offset to the next."""
    return queue.folder_of(service.home, service.database.get(Job, number)).read_log(offset)


@router.post("/{number}/cancel")
def cancel_job(number: Number, service: Running, token: Admin) -> JobSummary:
    """A running job gets Ctrl-C, and stays `running` until its processes have ended."""
    with service.database.writing() as session:
        queue.cancel(session, job := row_of(session, Job, number), queue.folder_of(service.home, job), token.name)
    return JobSummary.of(job, service)


@router.post("/{number}/retry")
def retry_job(number: Number, service: Running, token: Admin) -> JobSummary:
    """It goes on from the work that it had done."""
    with service.database.writing() as session:
        queue.retry(session, job := row_of(session, Job, number), token.name)
    return JobSummary.of(job, service)

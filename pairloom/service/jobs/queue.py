"""Every change of a job's state. Each is made in the caller's transaction."""

from collections.abc import Sequence
from typing import Literal

from sqlalchemy import or_, select
from sqlalchemy.orm import Session, aliased

from pairloom.curation.core.errors import PairloomError
from pairloom.service.jobs.folder import JobFolder, Outcome
from pairloom.service.jobs.specs import Spec
from pairloom.service.state.database import audit, row_of
from pairloom.service.state.home import HomeFolder
from pairloom.service.state.tables import Job, WebhookDelivery, now

State = Literal["queued", "running", "succeeded", "failed", "cancelled", "skipped"]
UNFINISHED = ("queued", "running")
MAX_INTERRUPTIONS = 5


def folder_of(home: HomeFolder, job: Job) -> JobFolder:
    # A new or restored database gives out numbers that the home has seen before.
    return JobFolder(home.jobs / f"{job.id:06}-{job.created:%Y%m%dT%H%M%S}")


def submit(
    session: Session,
    steps: Sequence[Spec],
    who: str,
    *,
    after: int | None = None,
    schedule: int | None = None,
    webhook: str | None = None,
) -> list[Job]:
    """Queues a job for each step. Each waits for the one before it to succeed."""
    if after:
        _check_can_follow(row_of(session, Job, after))
    jobs = []
    for spec in steps:
        job = Job(
            kind=spec.kind,
            spec=spec.model_dump(mode="json"),
            dataset=spec.dataset,
            target=spec.target,
            submitted_by=who,
            after=after,
            schedule=schedule,
            webhook=webhook,
        )
        session.add(job)
        session.flush()
        audit(session, who, "job.submit", f"job {job.id}: {job.kind} {job.target}")
        jobs.append(job)
        after = job.id
    return jobs


def next_to_start(session: Session, running: Sequence[Job]) -> Job | None:
    earlier = aliased(Job)
    return session.scalar(
        select(Job)
        .outerjoin(earlier, Job.after == earlier.id)
        .where(
            Job.state == "queued",
            or_(Job.after.is_(None), earlier.state == "succeeded"),
            Job.target.not_in([job.target for job in running]),
        )
        .order_by(Job.id)
        .limit(1)
    )


def settle(session: Session, job: Job, folder: JobFolder) -> None:
    """Ends a running job whose processes are gone, or queues it again if it was interrupted."""
    outcome = folder.outcome()
    if outcome and outcome.exit_code == 0:
        _finish(session, job, "succeeded", outcome)
    elif folder.is_cancelled():
        _finish(session, job, "cancelled", Outcome(exit_code=None, message=job.message))
    elif outcome:
        _finish(session, job, "failed", outcome)
    elif job.interruptions < MAX_INTERRUPTIONS:
        # The machine or the container went down. Every command goes on from where it stopped.
        job.state, job.interruptions = "queued", job.interruptions + 1
    else:
        message = f"interrupted {job.interruptions + 1} times without ending; see its log"
        _finish(session, job, "failed", Outcome(exit_code=None, message=message))


def cancel(session: Session, job: Job, folder: JobFolder, who: str) -> None:
    if job.state not in UNFINISHED:
        raise PairloomError(f"job {job.id} has already ended: it is {job.state}")
    job.message = f"cancelled by {who}"
    if job.state == "running":
        folder.cancel()
    else:
        _finish(session, job, "cancelled", Outcome(exit_code=None, message=job.message))
    audit(session, who, "job.cancel", f"job {job.id}")


def retry(session: Session, job: Job, who: str) -> None:
    """Queues the job again, with the jobs that were skipped because of it."""
    if job.state in (*UNFINISHED, "succeeded"):
        raise PairloomError(f"job {job.id} cannot be retried: it is {job.state}")
    if job.after:
        _check_can_follow(row_of(session, Job, job.after))
    for again in [job, *_followers(session, job, "skipped")]:
        again.state, again.interruptions = "queued", 0
        again.started = again.finished = again.exit_code = again.message = None
    audit(session, who, "job.retry", f"job {job.id}")


def _check_can_follow(earlier: Job) -> None:
    if earlier.state not in (*UNFINISHED, "succeeded"):
        raise PairloomError(f"job {earlier.id}, which this one follows, is {earlier.state}; retry that one first")


def _finish(session: Session, job: Job, state: State, outcome: Outcome) -> None:
    _end(session, job, state, outcome)
    for follower in [] if state == "succeeded" else _followers(session, job, "queued"):
        _end(session, follower, "skipped", Outcome(exit_code=None, message=f"job {job.id} did not succeed"))


def _end(session: Session, job: Job, state: State, outcome: Outcome) -> None:
    job.state, job.finished, job.exit_code, job.message = state, now(), outcome.exit_code, outcome.message
    if job.webhook:
        payload = {name: getattr(job, name) for name in ("id", "kind", "state", "target", "message", "schedule")}
        # Chat services show `text`.
        text = f"pairloom job {job.id} ({job.kind} {job.target}) {state}" + f": {job.message}" * bool(job.message)
        session.add(WebhookDelivery(job=job.id, url=job.webhook, payload={"job": payload, "text": text}))


def _followers(session: Session, job: Job, state: State) -> list[Job]:
    """The jobs in the given state that wait for this one, directly or through each other."""
    found = [job]
    for earlier in found:
        found += session.scalars(select(Job).where(Job.after == earlier.id, Job.state == state))
    return found[1:]

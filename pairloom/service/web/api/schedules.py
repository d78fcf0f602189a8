"""Create, change, pause, run and delete schedules."""

from datetime import datetime
from typing import Any

from fastapi import APIRouter
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError, field_validator
from sqlalchemy import select
from yarl import URL

from pairloom.curation.core.errors import PairloomError
from pairloom.service.fields import Body, Name, Text
from pairloom.service.jobs.schedules import Plan, fire, next_time
from pairloom.service.jobs.specs import Steps
from pairloom.service.jobs.webhooks import checked_webhook
from pairloom.service.service import Service
from pairloom.service.state.database import audit, row_of
from pairloom.service.state.tables import Schedule, now
from pairloom.service.web.access import Admin, Running
from pairloom.service.web.api.jobs import JobSummary, summaries
from pairloom.service.web.api.parameters import Number

router = APIRouter(prefix="/api/schedules", tags=["schedules"])


class ScheduleView(BaseModel, from_attributes=True):
    id: int
    name: str
    cron: str
    timezone: str
    steps: list[dict[str, Any]]
    webhook: str | None
    paused: bool
    next_run: datetime

    @field_validator("webhook")
    @classmethod
    def _host_only(cls, address: str | None) -> str | None:
        """The rest often is a secret."""
        return address and (URL(address).raw_host or address)


class Change(Body):
    """Fields that are left out stay as they are."""

    name: Name | None = None
    cron: Name | None = None
    timezone: Name | None = None
    steps: Steps | None = None
    webhook: Text | None = None
    """Null removes it."""
    paused: bool | None = None


@router.get("")
def list_schedules(service: Running) -> list[ScheduleView]:
    return list(map(ScheduleView.model_validate, service.database.all(select(Schedule).order_by(Schedule.name))))


@router.post("", status_code=201)
def add_schedule(plan: Plan, service: Running, token: Admin) -> ScheduleView:
    return _save(None, plan, service, token.name)


@router.get("/{number}")
def show_schedule(number: Number, service: Running) -> ScheduleView:
    return ScheduleView.model_validate(service.database.get(Schedule, number))


@router.put("/{number}")
def replace_schedule(number: Number, plan: Plan, service: Running, token: Admin) -> ScheduleView:
    return _save(number, plan, service, token.name)


@router.patch("/{number}")
def change_schedule(number: Number, change: Change, service: Running, token: Admin) -> ScheduleView:
    """Change some fields, pause or resume. Times that pass during a pause are not caught up."""
    # A schedule whose steps are no longer allowed can still be paused.
    if change.paused is not None and change.model_fields_set == {"paused"}:
        return _pause(number, change.paused, service, token.name)
    stored = service.database.get(Schedule, number)
    fields = {name: getattr(change if name in change.model_fields_set else stored, name) for name in Plan.model_fields}
    try:
        plan = Plan.model_validate(fields)
    except ValidationError as error:
        raise RequestValidationError([one | {"loc": ("body", *one["loc"])} for one in error.errors()]) from None
    return _save(number, plan, service, token.name)


@router.post("/{number}/run", status_code=201)
def run_schedule(number: Number, service: Running, token: Admin) -> list[JobSummary]:
    """Submit its steps now. Its times do not change."""
    with service.database.writing() as session:
        jobs = fire(session, row_of(session, Schedule, number), now(), token.name)
    return summaries(jobs, service)


@router.delete("/{number}", status_code=204)
def delete_schedule(number: Number, service: Running, token: Admin) -> None:
    """Its jobs stay."""
    with service.database.writing() as session:
        session.delete(schedule := row_of(session, Schedule, number))
        audit(session, token.name, "schedule.delete", schedule.name)


def _pause(number: int, paused: bool, service: Service, who: str) -> ScheduleView:
    with service.database.writing() as session:
        schedule = row_of(session, Schedule, number)
        if schedule.paused != paused:
            schedule.paused, schedule.next_run = paused, next_time(schedule.cron, schedule.timezone, now())
            audit(session, who, "schedule.pause" if paused else "schedule.resume", schedule.name)
    return ScheduleView.model_validate(schedule)


def _save(number: int | None, plan: Plan, service: Service, who: str) -> ScheduleView:
    if plan.webhook:
        checked_webhook(plan.webhook, service.policy)
    steps = [spec.admitted(service.policy).model_dump(mode="json") for spec in plan.steps]
    values = dict(plan) | {"steps": steps, "next_run": next_time(plan.cron, plan.timezone, now())}
    with service.database.writing() as session:
        if session.scalar(select(Schedule).where(Schedule.name == plan.name, Schedule.id != number)):
            raise PairloomError(f"there is already a schedule named {plan.name}")
        schedule = row_of(session, Schedule, number) if number else Schedule()
        for name, value in values.items():
            setattr(schedule, name, value)
        session.add(schedule)
        audit(session, who, "schedule.save", f"{plan.name}: {plan.cron} {plan.timezone}")
    return ScheduleView.model_validate(schedule)

"""Schedules, which submit jobs at set times. To fire a schedule is to submit its steps."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cache
from typing import Any, Self
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import model_validator
from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from pairloom.service.fields import Body, Name, Text
from pairloom.service.jobs import queue
from pairloom.service.jobs.specs import STEPS, Spec, Steps
from pairloom.service.state.tables import Job, Schedule, now

_PLACEHOLDERS = {"{date}": "%Y-%m-%d", "{time}": "%H%M"}
_LOCATIONS = ("dataset", "run", "sources", "exclude")


class Plan(Body):
    name: Name
    cron: Name
    """Minute, hour, day of month, month and day of week, as Debian's cron reads them."""
    timezone: Name = "UTC"
    """An IANA name, such as Europe/Berlin."""
    steps: Steps
    """In their locations, {date} and {time} become the scheduled moment, such as 2030-01-31 and 0300."""
    webhook: Text | None = None
    paused: bool = False

    @model_validator(mode="after")
    def _comes_round(self) -> Self:
        if self.timezone not in timezones():
            raise ValueError(f"{self.timezone!r} is not a time zone such as UTC or Europe/Berlin")
        # Programs disagree on whether a sixth field is the second or the year.
        if len(self.cron.split()) != 5:
            raise ValueError("cron takes five fields, such as '0 3 * * mon' for Mondays at 03:00")
        try:
            next_time(self.cron, self.timezone, now())
        except (CronSimError, StopIteration) as error:
            raise ValueError(f"cron {self.cron!r}: {str(error).lower() or 'that time never comes'}") from None
        return self


@cache
def timezones() -> list[str]:
    return sorted(available_timezones())


def next_time(cron: str, timezone: str, after: datetime) -> datetime:
    # In the hour that repeats when the clocks go back, cronsim may first offer a time that has passed.
    times = CronSim(cron, after.astimezone(ZoneInfo(timezone)))
    return next(time for time in times if time.timestamp() > after.timestamp())


def fire_due(session: Session, moment: datetime) -> None:
    """However many times a schedule came due while the service was down or its jobs ran, it fires once."""
    is_busy = exists().where(Job.schedule == Schedule.id, Job.state.in_(queue.UNFINISHED))
    for schedule in session.scalars(select(Schedule).where(Schedule.next_run <= moment, ~Schedule.paused, ~is_busy)):
        local = (moment + timedelta(microseconds=1)).astimezone(ZoneInfo(schedule.timezone))
        fire(session, schedule, next(CronSim(schedule.cron, local, reverse=True)), f"schedule {schedule.name}")
        schedule.next_run = next_time(schedule.cron, schedule.timezone, moment)


def fire(session: Session, schedule: Schedule, moment: datetime, who: str) -> list[Job]:
    steps = filled(STEPS.validate_python(schedule.steps), moment.astimezone(ZoneInfo(schedule.timezone)))
    return queue.submit(session, steps, who, schedule=schedule.id, webhook=schedule.webhook)


def filled(steps: Sequence[Spec], moment: datetime) -> list[Spec]:
    def fill(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(fill, value))
        for placeholder, pattern in _PLACEHOLDERS.items():
            value = value.replace(placeholder, moment.strftime(pattern))
        return value

    return [spec.model_copy(update={name: fill(value) for name, value in spec if name in _LOCATIONS}) for spec in steps]

"""The database's tables. A change here needs a new file in migrations/versions."""

from datetime import UTC, datetime
from typing import Any, ClassVar

from sqlalchemy import JSON, DateTime, ForeignKey, Index, Text, TypeDecorator
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


def now() -> datetime:
    return datetime.now(UTC)


class Moment(TypeDecorator[datetime]):
    """A date and time, stored as UTC because SQLite keeps no time zone."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, _: Any) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, _: Any) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Base(DeclarativeBase):
    type_annotation_map: ClassVar = {str: Text, datetime: Moment, dict[str, Any]: JSON, list[dict[str, Any]]: JSON}
    # SQLite would otherwise give a deleted row's number to the next one.
    __table_args__: Any = {"sqlite_autoincrement": True}  # noqa: RUF012

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)
    created: Mapped[datetime] = mapped_column(default=now)


class Owner(Base):
    """One row: the home folder that this database belongs to."""

    __tablename__ = "owner"

    home_id: Mapped[str]


class Schedule(Base):
    __tablename__ = "schedules"

    name: Mapped[str] = mapped_column(unique=True)
    cron: Mapped[str]
    timezone: Mapped[str]
    steps: Mapped[list[dict[str, Any]]]
    webhook: Mapped[str | None]
    paused: Mapped[bool]
    next_run: Mapped[datetime]


class Job(Base):
    __tablename__ = "jobs"

    kind: Mapped[str]
    spec: Mapped[dict[str, Any]]
    dataset: Mapped[str]
    target: Mapped[str]
    """The dataset or run that it writes."""
    state: Mapped[str] = mapped_column(default="queued")
    submitted_by: Mapped[str]
    after: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"), index=True)
    schedule: Mapped[int | None] = mapped_column(ForeignKey("schedules.id", ondelete="SET NULL"), index=True)
    webhook: Mapped[str | None]
    started: Mapped[datetime | None]
    finished: Mapped[datetime | None]
    interruptions: Mapped[int] = mapped_column(default=0)
    exit_code: Mapped[int | None]
    message: Mapped[str | None]


Index("ix_jobs_state", Job.state, Job.id)


class WebhookDelivery(Base):
    """A webhook call, written in the transaction that ends its job."""

    __tablename__ = "deliveries"

    job: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    url: Mapped[str]
    payload: Mapped[dict[str, Any]]
    attempts: Mapped[int] = mapped_column(default=0)
    due: Mapped[datetime | None] = mapped_column(default=now, index=True)
    error: Mapped[str | None]


class Place(Base):
    """A dataset or a run that the pages list."""

    __tablename__ = "places"

    kind: Mapped[str]
    location: Mapped[str]


class Token(Base):
    __tablename__ = "tokens"

    name: Mapped[str] = mapped_column(unique=True)
    role: Mapped[str]
    sha256: Mapped[str] = mapped_column(unique=True)


class SignIn(Base):
    __tablename__ = "sign_ins"

    token: Mapped[int] = mapped_column(ForeignKey("tokens.id", ondelete="CASCADE"))
    sha256: Mapped[str] = mapped_column(unique=True)


class Event(Base):
    """An entry in the audit log."""

    __tablename__ = "audit"

    who: Mapped[str]
    action: Mapped[str]
    subject: Mapped[str]

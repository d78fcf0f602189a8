"""Format 1."""

from typing import Any

from alembic import op
from sqlalchemy import JSON, Boolean, Column, DateTime, ForeignKey, Integer, Text

revision = "1"
down_revision = None


def upgrade() -> None:
    _table("owner", _required("home_id", Text))
    _table(
        "schedules",
        _required("name", Text, unique=True),
        _required("cron", Text),
        _required("timezone", Text),
        _required("steps", JSON),
        Column("webhook", Text),
        _required("paused", Boolean),
        _required("next_run", DateTime),
    )
    _table(
        "jobs",
        *(_required(name, Text) for name in ("kind", "dataset", "target", "state", "submitted_by")),
        _required("spec", JSON),
        Column("after", Integer, ForeignKey("jobs.id"), index=True),
        Column("schedule", Integer, ForeignKey("schedules.id", ondelete="SET NULL"), index=True),
        Column("webhook", Text),
        Column("started", DateTime),
        Column("finished", DateTime),
        _required("interruptions", Integer),
        Column("exit_code", Integer),
        Column("message", Text),
    )
    op.create_index("ix_jobs_state", "jobs", ["state", "id"])
    _table(
        "deliveries",
        _required("job", Integer, ForeignKey("jobs.id"), index=True),
        _required("url", Text),
        _required("payload", JSON),
        _required("attempts", Integer),
        Column("due", DateTime, index=True),
        Column("error", Text),
    )
    _table("places", _required("kind", Text), _required("location", Text))
    _table(
        "tokens", _required("name", Text, unique=True), _required("role", Text), _required("sha256", Text, unique=True)
    )
    _table(
        "sign_ins",
        _required("token", Integer, ForeignKey("tokens.id", ondelete="CASCADE")),
        _required("sha256", Text, unique=True),
    )
    _table("audit", *(_required(name, Text) for name in ("who", "action", "subject")))


def _table(name: str, *columns: Column) -> None:
    identity = Column("id", Integer, primary_key=True), _required("created", DateTime)
    op.create_table(name, *identity, *columns, sqlite_autoincrement=True)


def _required(*arguments: Any, **options: Any) -> Column:
    return Column(*arguments, nullable=False, **options)

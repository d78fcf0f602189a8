"""SQLite or PostgreSQL, brought to this release's format when it is opened."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sql
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session

from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.service.errors import NotFound
from pairloom.service.state.home import HomeFolder
from pairloom.service.state.tables import Base, Event, Owner

# Under load, waiting for a connection is cheaper than opening one for each request.
_POOL: dict[str, Any] = {"pool_size": 10, "max_overflow": 0}
_SQLITE_PRAGMAS = ("busy_timeout=30000", "journal_mode=WAL", "foreign_keys=ON")


class Database:
    def __init__(self, home: HomeFolder, url: str | None = None) -> None:
        self.engine = _engine(url or home.sqlite_url())
        # Only one service uses a database, so this lock puts all changes in sequence, on SQLite and PostgreSQL alike.
        self._one_writer = threading.Lock()
        try:
            self._migrate()
        except DBAPIError as error:
            cause = str(error.orig).splitlines()[0]
            raise PairloomError(f"cannot use the database {self.engine.url}: {cause}") from None
        self._bind_to(home)

    def reading(self) -> Session:
        return Session(self.engine)

    @contextmanager
    def writing(self) -> Iterator[Session]:
        with self._one_writer, Session(self.engine, expire_on_commit=False) as session, session.begin():
            yield session

    def get[RowT: Base](self, table: type[RowT], number: int) -> RowT:
        with self.reading() as session:
            return row_of(session, table, number)

    def all[RowT: Base](self, query: sql.Select[RowT]) -> Sequence[RowT]:
        with self.reading() as session:
            return session.scalars(query).all()

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", f"{__package__}:migrations")
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        with self.engine.begin() as connection:
            if self.engine.name == "sqlite":
                # Its driver would commit each new table by itself, and a crash would leave half a format.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            if (found := MigrationContext.configure(connection).get_current_revision()) not in {None, *known}:
                raise PairloomError(f"the database {self.engine.url} has format {found}; upgrade pairloom to open it")
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

    def _bind_to(self, home: HomeFolder) -> None:
        """Only the home folder shows which jobs still run, so a service with another home would start them again."""
        home_id = home.secret("id")
        with self.writing() as session:
            if not (owner := session.scalar(sql.select(Owner))):
                session.add(Owner(home_id=home_id))
            elif owner.home_id != home_id:
                raise PairloomError(
                    f"the database {self.engine.url} belongs to a service with another home; once that one and its "
                    f"jobs have stopped for good, put {owner.home_id} in {home.folder / 'id'}"
                )


def row_of[RowT: Base](session: Session, table: type[RowT], number: int) -> RowT:
    if row := session.get(table, number):
        return row
    raise NotFound(f"there is no {table.__name__.lower()} {number}")


def newest[RowT: Base](table: type[RowT], limit: int, before: int | None) -> sql.Select[RowT]:
    """A page of rows. Unlike an offset, `before` costs the same on every page and is not shifted by new rows."""
    query = sql.select(table).order_by(table.id.desc()).limit(limit)
    return query.where(table.id < before) if before else query


def audit(session: Session, who: str, action: str, subject: str) -> None:
    """Adds to the audit log in the transaction of the change itself, so that neither exists without the other."""
    session.add(Event(who=who, action=action, subject=subject))


def _engine(address: str) -> sql.Engine:
    try:
        url = sql.make_url(address)
    except (ArgumentError, ValueError):
        raise UsageError("the database's URL must look like postgresql://USER:PASSWORD@HOST/NAME") from None
    if url.drivername == "sqlite":
        engine = sql.create_engine(url, **_POOL)
        sql.event.listen(engine, "connect", _set_pragmas)
        return engine
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise UsageError(f"the database must be SQLite or PostgreSQL, not {url.drivername}")
    try:
        return sql.create_engine(
            url.set(drivername="postgresql+psycopg"), **_POOL, pool_pre_ping=True, connect_args={"connect_timeout": 10}
        )
    except ImportError:
        raise UsageError("PostgreSQL needs its driver: install pairloom[postgres]") from None


def _set_pragmas(connection: Any, _: Any) -> None:
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")

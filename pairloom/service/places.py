"""The datasets and runs that the service lists. The database holds only where they are."""

from typing import Literal

from pydantic import BaseModel
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from pairloom.service.errors import NotFound
from pairloom.service.fields import Body, Text
from pairloom.service.state.database import Database, audit
from pairloom.service.state.tables import Place

Kind = Literal["dataset", "run"]


class New(Body):
    location: Text


class Listed(BaseModel, from_attributes=True):
    id: int
    location: str


def listed(database: Database, kind: Kind) -> list[Listed]:
    return list(map(Listed.model_validate, database.all(select(Place).filter_by(kind=kind).order_by(Place.location))))


def number_of(database: Database, kind: Kind, location: str) -> int | None:
    return next((place.id for place in database.all(select(Place).filter_by(kind=kind, location=location))), None)


def location_of(database: Database, kind: Kind, number: int) -> str:
    if found := database.all(select(Place).filter_by(kind=kind, id=number)):
        return found[0].location
    raise NotFound(f"there is no {kind} {number}")


def remember(session: Session, kind: Kind, location: str) -> Place:
    if not (place := session.scalar(select(Place).filter_by(kind=kind, location=location))):
        session.add(place := Place(kind=kind, location=location))
    return place


def add(database: Database, kind: Kind, location: str, who: str) -> Listed:
    with database.writing() as session:
        place = remember(session, kind, location)
        audit(session, who, f"{kind}.list", location)
    return Listed.model_validate(place)


def forget(database: Database, kind: Kind, number: int, who: str) -> None:
    location = location_of(database, kind, number)
    with database.writing() as session:
        session.execute(delete(Place).filter_by(id=number))
        audit(session, who, f"{kind}.unlist", location)

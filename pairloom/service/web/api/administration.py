"""Tokens, the audit log and metrics."""

from datetime import datetime

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from sqlalchemy import select

from pairloom.curation.core.errors import PairloomError
from pairloom.service import tokens
from pairloom.service.state.database import newest, row_of
from pairloom.service.state.tables import Event, Token
from pairloom.service.web.access import Admin, Running
from pairloom.service.web.api.parameters import Before, Limit, Number

router = APIRouter(tags=["administration"])


class Secret(BaseModel):
    token: str


class TokenView(BaseModel, from_attributes=True):
    id: int
    name: str
    role: tokens.Role
    created: datetime


class EventView(BaseModel, from_attributes=True):
    id: int
    created: datetime
    who: str
    action: str
    subject: str


@router.get("/api/tokens")
def list_tokens(service: Running, _: Admin) -> list[TokenView]:
    return list(map(TokenView.model_validate, service.database.all(select(Token).order_by(Token.name))))


@router.post("/api/tokens", status_code=201)
def add_token(new: tokens.NewToken, service: Running, token: Admin) -> Secret:
    """The token cannot be shown again."""
    with service.database.writing() as session:
        return Secret(token=tokens.add_token(session, new.name, new.role, token.name))


@router.delete("/api/tokens/{number}", status_code=204)
def revoke_token(number: Number, service: Running, token: Admin) -> None:
    if number == token.id:
        raise PairloomError("a token cannot revoke itself; use another admin token")
    with service.database.writing() as session:
        tokens.revoke_token(session, row_of(session, Token, number).name, token.name)


@router.get("/api/audit")
def read_audit_log(service: Running, _: Admin, before: Before = None, limit: Limit = 50) -> list[EventView]:
    """Newest first."""
    return list(map(EventView.model_validate, service.database.all(newest(Event, limit, before))))


@router.get("/metrics", response_class=PlainTextResponse)
def read_metrics(service: Running) -> Response:
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

"""Who is asking, and whether they may."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from pairloom.service import tokens
from pairloom.service.service import Service
from pairloom.service.state.database import audit
from pairloom.service.state.tables import Token

COOKIE = "pairloom"
_BEARER = Depends(HTTPBearer(auto_error=False))


async def _service(request: Request) -> Service:
    return request.app.state.service


Running = Annotated[Service, Depends(_service)]


def identify(request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, _BEARER]) -> Token:
    cookie = request.cookies.get(COOKIE, "")
    with request.app.state.service.database.reading() as session:
        token = tokens.token_with(session, bearer.credentials) if bearer else tokens.signed_in_with(session, cookie)
    if not token:
        raise HTTPException(401, "sign in, or send 'Authorization: Bearer TOKEN'", {"WWW-Authenticate": "Bearer"})
    request.state.token = token
    # Another site can make a browser send its cookie, but not with this header: no CORS preflight is ever answered.
    if not bearer and request.method not in ("GET", "HEAD") and "x-pairloom-page" not in request.headers:
        raise HTTPException(403, "a cookie counts only on requests that the service's own pages make")
    return token


Viewer = Annotated[Token, Depends(identify)]


def _at_least(role: tokens.Role) -> Callable[..., Awaitable[Token]]:
    async def check(request: Request, service: Running, token: Viewer) -> Token:
        def record() -> None:
            with service.database.writing() as session:
                audit(session, token.name, "refused", ascii(f"{request.method} {request.url.path}")[1:-1][:200])

        if not tokens.has_role(token, role):
            await run_in_threadpool(record)
            raise HTTPException(403, f"this needs the role {role}; {token.name} has {token.role}")
        return token

    return check


Reviewer = Annotated[Token, Depends(_at_least("reviewer"))]
Admin = Annotated[Token, Depends(_at_least("admin"))]

"""The only routes that need no token: health and sign-in."""

from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from pairloom.service import tokens
from pairloom.service.state.tables import Owner
from pairloom.service.web.access import COOKIE, Running
from pairloom.service.web.rendering import page

router = APIRouter(tags=["health"])


@router.get("/health")
async def is_alive() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/health/ready", responses={503: {"description": "The database or the home cannot be used."}})
def is_ready(service: Running) -> dict[str, str]:
    try:
        service.database.all(select(Owner))
    except SQLAlchemyError:
        raise HTTPException(503, "the database does not answer") from None
    if service.failing:
        raise HTTPException(503, "background work is failing; see the service's log")
    return {"status": "ok"}


@router.get("/sign-in", include_in_schema=False)
def sign_in_page(request: Request) -> Response:
    return page(request, "sign_in", destination="/", problem=None)


@router.post("/sign-in", include_in_schema=False)
def sign_in(
    request: Request, service: Running, token: Annotated[str, Form()] = "", destination: Annotated[str, Form()] = "/"
) -> Response:
    # Another site could otherwise sign a visitor in under its own name.
    if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        raise HTTPException(403, "sign in from the service's own page")
    with service.database.writing() as session:
        known = tokens.token_with(session, token)
        cookie = known and tokens.sign_in(session, known)
    if not cookie:
        return page(request, "sign_in", 401, destination=destination, problem="That token is not valid.")
    response = RedirectResponse("/" + destination.lstrip("/\\"), 303)
    lasts, secure = int(tokens.SIGN_IN_LASTS.total_seconds()), request.url.scheme == "https"
    response.set_cookie(COOKIE, cookie, max_age=lasts, httponly=True, samesite="lax", secure=secure)
    return response

"""The ASGI application: its routes, and what happens around every request."""

import logging
import time
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.service.errors import NotFound
from pairloom.service.service import Service
from pairloom.service.web import pages, sign_in
from pairloom.service.web.access import identify
from pairloom.service.web.api import administration, datasets, jobs, runs, schedules
from pairloom.service.web.rendering import CONTENT_POLICY, page

MAX_BODY_BYTES = 256 << 10
_log = logging.getLogger(__name__)
_HEADERS = {
    "Content-Security-Policy": CONTENT_POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    # No copy of an image may outlive its takedown.
    "Cache-Control": "no-store",
}
_PROBLEMS = {
    400: "The body cannot be read.",
    401: "No valid token.",
    403: "The token's role is too weak.",
    404: "No such thing.",
    409: "What is stored does not allow it, or cannot be read.",
    422: "A mistake in the request, or something that the service does not allow.",
}


class Problem(BaseModel):
    detail: str


def make_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="pairloom",
        version=version("pairloom"),
        # Both would load their scripts from the internet.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        max_body_size=MAX_BODY_BYTES,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.include_router(sign_in.router)
    problems: Any = {status: {"model": Problem, "description": meaning} for status, meaning in _PROBLEMS.items()}
    for module in (jobs, schedules, datasets, runs, administration, pages):
        app.include_router(module.router, dependencies=[Depends(identify)], responses=problems)
    for kind in (HTTPException, RequestValidationError, PairloomError, OSError):
        app.add_exception_handler(kind, _answer_problem)
    app.add_middleware(_Observed, service=service)
    return app


def _answer_problem(request: Request, error: Exception) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        status, detail = 422, _first_mistake(error)
    else:
        status = 404 if isinstance(error, NotFound) else 422 if isinstance(error, UsageError) else 409
        detail = str(error)
    # A message may quote half a surrogate pair from the request.
    detail = detail.encode(errors="backslashreplace").decode()
    if request.url.path.startswith("/api/") or "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": detail}, status, headers)
    if status == 401:
        destination = f"{request.url.path}?{request.url.query}".rstrip("?")
        return page(request, "sign_in", status, destination=destination, problem=None)
    return page(request, "problem", status, detail=detail)


def _first_mistake(error: RequestValidationError) -> str:
    first = error.errors()[0]
    if isinstance(error.body, bytes):
        return "send the body as JSON, with the header 'Content-Type: application/json'"
    if first["type"] == "json_invalid":
        return f"the body is not JSON: {first['ctx']['error']}, at character {first['loc'][-1]}"
    where = ".".join(map(str, first["loc"][1:])) or first["loc"][0]
    return f"{where}: {first['msg'].removeprefix('Value error, ')}"


class _Observed:
    """Adds the security headers, and logs and times each request."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._requests = app, service.metrics.requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            return await self._app(scope, receive, send_with_headers)
        finally:
            seconds, route = time.perf_counter() - started, getattr(scope.get("route"), "name", "none")
            self._requests.labels(route, status).observe(seconds)
            token = scope.get("state", {}).get("token")
            fields = {"method": scope["method"], "path": scope["path"], "status": status, "who": token and token.name}
            level = logging.DEBUG if status == 200 and scope["path"].startswith("/health") else logging.INFO
            _log.log(level, "request", extra={"fields": fields | {"seconds": round(seconds, 4)}})

"""Pages from templates. The one style sheet and the one script are inline, and the policy allows only their hashes."""

import base64
import hashlib
from datetime import datetime, timedelta
from importlib.resources import files
from typing import Any

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse
from markupsafe import Markup

from pairloom.service.state.tables import now
from pairloom.service.tokens import has_role

_STYLE, _SCRIPT = (
    Markup((files(__package__) / "templates" / name).read_text("utf-8")) for name in ("style.css", "script.js")
)


def _hash(content: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"


CONTENT_POLICY = (
    f"default-src 'none'; script-src {_hash(_SCRIPT)}; style-src {_hash(_STYLE)}; img-src 'self' data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


def _moment(value: datetime | None) -> Markup:
    """The script shows it in the reader's time zone."""
    # A time needs no escaping, and Markup.format would take a quarter of the Jobs page's time.
    return Markup(f'<time datetime="{value.isoformat()}">{value:%Y-%m-%d %H:%M %Z}</time>' if value else "")


def _duration(job: Any) -> str:
    return str(timedelta(seconds=round(((job.finished or now()) - job.started).total_seconds()))) if job.started else ""


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined, auto_reload=False
)
_TEMPLATES.filters.update(moment=_moment, duration=_duration, number="{:,}".format)
_TEMPLATES.globals.update(style=_STYLE, script=_SCRIPT)


def page(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    token = getattr(request.state, "token", None)
    html = _TEMPLATES.get_template(f"{template}.html").render(
        user=token,
        may=lambda role: token and has_role(token, role),
        short=request.app.state.service.policy.short_name,
        url=request.url,
        **values,
    )
    return HTMLResponse(html, status)

"""Starts the service."""

import gc
import json
import logging
import os
import socket
from collections.abc import Sequence
from datetime import UTC, datetime

import uvicorn

from pairloom.curation import roots
from pairloom.curation.errors import PairloomError, UsageError
from pairloom.curation.storage import Store
from pairloom.service.policy import Policy
from pairloom.service.service import Service
from pairloom.service.state.database import Database
from pairloom.service.state.home import Home, try_lock
from pairloom.service.web.app import make_app


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
        if record.exc_info:
            entry["error"] = self.formatException(record.exc_info)
        return json.dumps(entry | getattr(record, "fields", {}))


def checked_roots(home: Home, given: Sequence[str]) -> tuple[str, ...]:
    if not given:
        home.default_root.mkdir(exist_ok=True)
    # As a store spells it, since some protocols have two names.
    found = tuple(roots.canonical(Store(root).url()) for root in given or [str(home.default_root)])
    for root in found:
        Store(root).check_shared()
        if not roots.is_url(root) and not os.path.isdir(root):
            raise UsageError(f"--root {root} is not a folder")
        if roots.is_under(str(home.folder), [root]) or roots.is_under(root, [str(home.jobs)]):
            raise UsageError(f"--root {root} would let jobs reach the service's own files in {home.folder}")
    return found


def serve(home: Home, database_url: str | None, policy: Policy, host: str, port: int) -> None:
    if not (lock := try_lock(home.folder / "service.lock")):
        raise PairloomError(f"another service is using {home.folder}")
    with lock, _listening(host, port) as listener:
        service = Service(home, Database(home, database_url), policy)
        handler = logging.StreamHandler()
        handler.setFormatter(_JsonLines())
        logging.basicConfig(level=logging.WARNING, handlers=[handler])
        logging.getLogger(__package__).setLevel(logging.INFO)
        config = uvicorn.Config(
            make_app(service), log_config=None, access_log=False, server_header=False, timeout_graceful_shutdown=5
        )
        print(f"Serving on http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        print(f"The first admin token is in {home.token_file}")
        print(f"Jobs may use: {', '.join(policy.roots)}", flush=True)
        # A full collection would walk every imported module, and hold up all requests meanwhile.
        gc.freeze()
        with service.working():
            uvicorn.Server(config).run([listener])


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise PairloomError(f"cannot listen on {host}, port {port}: {error}") from None
    # Headers and body are sent apart, and the body would wait 40 ms for the first to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener

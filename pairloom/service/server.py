"""Starts the service."""

import gc
import json
import logging
import os
import socket
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import uvicorn

from pairloom.curation.core.config import flattened, resolve
from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.curation.core.locations import Location, listed
from pairloom.curation.core.roots import canonical, is_under, is_url
from pairloom.curation.core.store import Store
from pairloom.curation.settings import CurateSettings
from pairloom.service.policy import Policy
from pairloom.service.service import Service
from pairloom.service.state.database import Database
from pairloom.service.state.home import HomeFolder, database_url, try_lock
from pairloom.service.web.app import make_app

MAX_HEADER_BYTES = 64 << 10


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
        if record.exc_info:
            entry["error"] = self.formatException(record.exc_info)
        return json.dumps(entry | getattr(record, "fields", {}))


def serve(
    roots: Location | Sequence[Location] = (),
    *,
    home: Location | None = None,
    database: str | None = None,
    host: str = "127.0.0.1",
    port: int = 8470,
    slots: int = 2,
    models: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    curate_options: Sequence[str] = (),
    train_options: Sequence[str] = (),
    private_webhooks: bool = False,
) -> None:
    """Runs the service until it is interrupted. Its jobs may read and write under `roots` only.

    `settings` are `fetch.*` settings for every curation. Options, like "--runner=dask", go to every job of their kind.
    """
    given = resolve(CurateSettings, settings or {}).model_dump(mode="json", exclude_unset=True)
    if others := given.keys() - {"fetch"}:
        raise UsageError(f"serve --set takes only fetch settings; give {min(others)} settings with each job")
    if slots < 1:
        raise UsageError(f"--slots {slots}: use 1 or more")
    own = HomeFolder(home)
    policy = Policy(
        roots=_checked_roots(own, listed(roots)),
        models=tuple(listed(models)),
        fetch=flattened(given),
        curate_options=tuple(curate_options),
        train_options=tuple(train_options),
        slots=slots,
        private_webhooks=private_webhooks,
    )
    _run(own, database_url(database), policy, host, port)


def _checked_roots(home: HomeFolder, given: Sequence[str]) -> tuple[str, ...]:
    if not given:
        home.default_root.mkdir(exist_ok=True)
    # Use the store's spelling of each root, since some protocols have two names.
    found = tuple(canonical(Store(root).url()) for root in given or [str(home.default_root)])
    for root in found:
        Store(root).check_shared()
        if not is_url(root) and not os.path.isdir(root):
            raise UsageError(f"--root {root} is not a folder")
        if is_under(str(home.folder), [root]) or is_under(root, [str(home.jobs)]):
            raise UsageError(
                f"--root {root} would let jobs reach the service's own files in {home.folder}; "
                "name the folder that holds your data, or another --home"
            )
    return found


def _run(home: HomeFolder, database: str | None, policy: Policy, host: str, port: int) -> None:
    if not (lock := try_lock(home.folder / "service.lock")):
        raise PairloomError(f"another service is using {home.folder}")
    with lock, _listening(host, port) as listener:
        service = Service(home, Database(home, database), policy)
        handler = logging.StreamHandler()
        handler.setFormatter(_JsonLines())
        logging.basicConfig(level=logging.WARNING, handlers=[handler])
        logging.getLogger(__package__).setLevel(logging.INFO)
        config = uvicorn.Config(
            make_app(service),
            # Left to choose, uvicorn takes httptools where that is installed, which puts no limit on headers.
            http="h11",
            h11_max_incomplete_event_size=MAX_HEADER_BYTES,
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=5,
        )
        print(f"Serving on http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        print(f"The first admin token is in {home.token_file}")
        print(f"Jobs may use: {', '.join(policy.roots)}", flush=True)
        # A full garbage collection would walk every imported module, and hold up all requests meanwhile.
        gc.freeze()
        with service.working():
            _Server(config, service).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """After this, uvicorn lets SIGTERM end the process."""
        await super().shutdown(sockets)
        self._service.dispatcher.save_training()


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise PairloomError(f"cannot listen on {host}, port {port}: {error}") from None
    # Headers and body are sent separately, and the body would wait 40 ms for the first to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener

"""The parts of one running service, and its background threads."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pairloom.service.jobs.dispatcher import Dispatcher
from pairloom.service.jobs.webhooks import WebhookSender
from pairloom.service.metrics import Metrics
from pairloom.service.policy import Policy
from pairloom.service.state.database import Database
from pairloom.service.state.home import HomeFolder, write_private
from pairloom.service.tokens import add_first_admin

_log = logging.getLogger(__name__)
_TICK_SECONDS = 0.5
_SECONDS_AFTER_FAILURE = 5


class Service:
    def __init__(self, home: HomeFolder, database: Database, policy: Policy) -> None:
        self.home, self.database, self.policy = home, database, policy
        self.metrics = Metrics(database)
        self.dispatcher = Dispatcher(home, database, policy)
        self.webhook_sender = WebhookSender(database, policy, home.secret("webhook-secret"))
        self.failing: set[str] = set()
        with database.writing() as session:
            if secret := add_first_admin(session):
                write_private(home.token_file, f"{secret}\n")

    @contextmanager
    def working(self) -> Iterator[None]:
        """Runs the dispatcher and the webhook sender in a thread each, so that a slow webhook delays no job."""
        stopping = threading.Event()
        ticks = {"dispatcher": self.dispatcher.tick, "webhooks": self.webhook_sender.tick}
        threads = [threading.Thread(target=self._repeat, args=(*work, stopping), daemon=True) for work in ticks.items()]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stopping.set()
            for thread in threads:
                thread.join()

    def _repeat(self, name: str, tick: Callable[[], None], stopping: threading.Event) -> None:
        while not stopping.wait(_SECONDS_AFTER_FAILURE if name in self.failing else _TICK_SECONDS):
            try:
                tick()
                self.failing.discard(name)
            except Exception:
                # The database may be restarting, or the disk full. Nothing was committed, so the next tick does it.
                _log.exception("%s failed", name)
                self.failing.add(name)

"""The Dask cluster that Beam's Dask runner works on."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.curation.core.store import Store
from pairloom.pipelines.engine import passwords
from pairloom.pipelines.engine.fitness import objection_to

_WAIT_SECONDS = 60
_ANY_LOOPBACK_PORT = "127.0.0.1:0"


class WorkerLost(PairloomError):
    """A pipeline failed after a worker had left. Dask mixes the outputs of a step's attempts, and those may differ."""


class Cluster:
    def __init__(self, scheduler: str | None, workers: int) -> None:
        """Without a scheduler's address, starts that many workers on this machine."""
        try:
            import distributed
        except ImportError:
            raise UsageError("--runner dask needs Dask: install pairloom with its `dask` extra") from None
        with ExitStack() as stack:
            self.address = scheduler or stack.enter_context(_on_loopback(workers)).scheduler_address
            try:
                self._client = stack.enter_context(distributed.Client(self.address, set_as_default=False))
                self._client.wait_for_workers(1, _WAIT_SECONDS)
            except (OSError, ValueError) as error:
                raise PairloomError(f"no Dask scheduler with a worker answers at {self.address}: {error}") from None
            self.close = stack.pop_all().close

    @property
    def threads(self) -> int:
        return sum(self._client.nthreads().values())

    @property
    def addresses(self) -> set[str]:
        """Of the workers. There are none if the scheduler does not answer."""
        with suppress(Exception):
            return set(self._client.nthreads())
        return set()

    def check_workers(self, store: Store, name: str) -> None:
        store.write_note(name, "")
        url, objection = store.url(), objection_to(store, name, "install the same release on every worker")
        for worker, problem in self._client.run(objection, on_error="return").items():
            # A worker that has just died is Dask's to replace.
            if problem and "CommClosedError" not in repr(problem):
                raise PairloomError(f"the Dask worker {worker} cannot work on {url}: {problem}")

    @contextmanager
    def lending(self, folder: str, whole_urls: Mapping[str, str]) -> Iterator[None]:
        """Keeps the sources' passwords in every worker's memory, also of those that join later, for one pipeline."""
        if not whole_urls:
            yield
            return
        from distributed import WorkerPlugin

        class Loan(WorkerPlugin):
            def setup(self, worker: Any) -> None:
                passwords.lent[folder] = whole_urls

            def teardown(self, worker: Any) -> None:
                passwords.lent.pop(folder, None)

        self._client.register_plugin(Loan(), name=folder)
        try:
            yield
        finally:
            # A scheduler that has gone holds no password, and this error would hide the pipeline's.
            with suppress(Exception):
                self._client.unregister_worker_plugin(folder)


def _on_loopback(workers: int) -> Any:
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=_ANY_LOOPBACK_PORT,
        worker_dashboard_address=_ANY_LOOPBACK_PORT,
        scheduler_kwargs={"dashboard": False},
        memory_limit=None,
        silence_logs=logging.CRITICAL,
    )

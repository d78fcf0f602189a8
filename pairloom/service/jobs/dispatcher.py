"""Notices jobs that have ended, submits schedules that are due, and starts jobs. All state is in the database."""

import logging
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from sqlalchemy import select

from pairloom.curation.core.errors import PairloomError
from pairloom.service import places
from pairloom.service.jobs import queue, schedules
from pairloom.service.policy import Policy
from pairloom.service.state.database import Database, row_of
from pairloom.service.state.home import HomeFolder
from pairloom.service.state.tables import Job, now
from pairloom.trainer.runs.requests import CheckpointRequest, ask, is_listening
from pairloom.trainer.runs.run import open_run

_log = logging.getLogger(__name__)
_RUNNING = select(Job).where(Job.state == "running")
_SECONDS_TO_SAVE = 120


class Dispatcher:
    def __init__(self, home: HomeFolder, database: Database, policy: Policy) -> None:
        self._home, self._database, self._policy = home, database, policy
        self._supervisors: list[subprocess.Popen] = []

    def tick(self) -> None:
        # Polling also reaps the supervisors that have exited, which would otherwise stay as zombie processes.
        self._supervisors = [supervisor for supervisor in self._supervisors if supervisor.poll() is None]
        for job in self._database.all(_RUNNING):
            if not queue.folder_of(self._home, job).is_running():
                self._settle(job.id)
        with self._database.writing() as session:
            schedules.fire_due(session, now())
        while started := self._claim():
            # After the commit: a crash between the two leaves a running job without a lock, which is queued again.
            self._supervisors += filter(None, [queue.folder_of(self._home, started).launch()])
            _log.info("job started", extra={"fields": {"job": started.id, "kind": started.kind}})

    def save_training(self) -> None:
        """For when the service ends. Jobs outlive it on a machine, but not in a container."""
        deadline = time.monotonic() + _SECONDS_TO_SAVE

        def save(job: Job) -> None:
            def is_over() -> bool:
                return time.monotonic() > deadline or not queue.folder_of(self._home, job).is_running()

            with suppress(PairloomError, OSError):
                before = (run := open_run(job.target)).step
                if is_listening(run.store) and ask(run.store, CheckpointRequest.SAVE, is_over):
                    while run.step == before and not is_over():
                        time.sleep(0.2)

        with ThreadPoolExecutor(self._policy.slots) as pool:
            list(pool.map(save, self._database.all(_RUNNING.where(Job.kind == "train"))))

    def _settle(self, number: int) -> None:
        with self._database.writing() as session:
            job = row_of(session, Job, number)
            queue.settle(session, job, queue.folder_of(self._home, job))
            if job.state == "succeeded":
                places.remember(session, "dataset", job.dataset)
        _log.info("job stopped", extra={"fields": {"job": job.id, "state": job.state, "cause": job.message}})

    def _claim(self) -> Job | None:
        with self._database.writing() as session:
            running = session.scalars(_RUNNING).all()
            if len(running) >= self._policy.slots or not (job := queue.next_to_start(session, running)):
                return None
            queue.folder_of(self._home, job).prepare(job.spec, self._policy)
            job.state, job.started = "running", now()
            if job.kind == "train":
                places.remember(session, "run", job.target)
            return job

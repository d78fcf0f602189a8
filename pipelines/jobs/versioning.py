"""Publishes a version while other jobs, takedowns and `gc` may be at work on the same dataset."""

from collections.abc import Callable
from typing import NamedTuple

from pairloom.curation.core.progress import say
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.leases import Lease, epoch, exclusive_lock
from pairloom.curation.dataset.manifest import Manifest, publish_manifest
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.dataset.repair import broken_staging, give_up
from pairloom.curation.dataset.retiring import retire
from pairloom.curation.takedown.removals import Takedowns
from pairloom.pipelines.engine.cluster import WorkerLost
from pairloom.pipelines.engine.engine import Engine, Runner
from pairloom.pipelines.stages.takedown.sweep import lease_kind, needs_sweep, sweep

_MOST_LOSSES = 10


class Published(NamedTuple):
    dataset: Dataset
    is_new: bool


class Attempt(NamedTuple):
    previous: Manifest | None
    build: Callable[[Engine], Manifest]
    """Gives `previous` itself if nothing has changed."""


def publish_next(store: Store, runner: Runner, prepare: Callable[[], Attempt], preload: str) -> Published:
    """Starts again, from the work that is staged, if the dataset changes, staging is damaged or a worker is lost."""
    repaired, losses = set[str](), 0
    while True:
        seen = epoch(store)
        attempt = prepare()
        with Engine(store, runner, preload) as engine:
            with exclusive_lock(store):
                if needs_sweep(store):
                    say("Finishing a takedown first.")
                    sweep(engine)
                if epoch(store) != seen:
                    continue
                kind = lease_kind(Takedowns.read(store))
                lease = Lease(store, kind)
            try:
                if outcome := _published(engine, attempt, seen, repaired):
                    return outcome
            except WorkerLost as error:
                if (losses := losses + 1) > _MOST_LOSSES:
                    raise
                say(f"{error}; starting again from what is staged.")
            finally:
                # The trace has the next sweep erase what this job stored without knowing of a takedown.
                lease.end(leave_trace=lease_kind(Takedowns.read(store)) != kind)


def _published(engine: Engine, attempt: Attempt, seen: bytes, repaired: set[str]) -> Published | None:
    store = engine.store
    try:
        manifest = attempt.build(engine)
    except Exception as error:
        if epoch(store) == seen:
            if not (name := broken_staging(store, error)) or name in repaired:
                raise
            say(f"{store.url(name)} is damaged or missing; making it again.")
            give_up(store, name)
            repaired.add(name)
            return None
    with exclusive_lock(store):
        if epoch(store) != seen:
            say("A takedown or gc changed the dataset meanwhile; starting again from what is staged.")
            return None
        try:
            if is_new := manifest is not attempt.previous:
                publish_manifest(store, manifest)
        except FileExistsError:
            say(f"Another job published version {manifest.version} first; adding to that one.")
            return None
        # Also with no new version, because the job that published the previous one may have been killed here.
        retire(store, [attempt.previous or manifest, manifest])
    return Published(Dataset(store, manifest), is_new)

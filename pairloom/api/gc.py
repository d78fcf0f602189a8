"""`gc`: deletes old versions and unused files."""

from contextlib import ExitStack
from typing import Any

from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.curation.core.locations import Location
from pairloom.curation.dataset import garbage
from pairloom.curation.dataset.leases import exclusive_lock, leases, new_epoch
from pairloom.curation.dataset.manifest import all_manifests, manifest_name
from pairloom.curation.dataset.reader import open_dataset
from pairloom.pipelines.engine.engine import Engine, Runner
from pairloom.pipelines.stages.takedown.sweep import JOB, needs_sweep, sweep
from pairloom.trainer.runs.run import known_runs

KEEP_VERSIONS = 3


def gc(dataset: Location, *, keep: int = KEEP_VERSIONS, staging: bool = False, dry_run: bool = False) -> dict[str, Any]:
    """Deletes all but the newest `keep` versions and those of unfinished runs, and the files that none of them needs.

    With `staging`, all staged work goes too, so the next `curate` reads, fetches and embeds every source again.
    """
    if keep < 1:
        raise UsageError(f"--keep {keep}: use 1 or more")
    store = open_dataset(dataset).store
    with ExitStack() as stack:
        if not dry_run:
            stack.enter_context(exclusive_lock(store))
            if any(leases(store, JOB).values()):
                raise PairloomError(f"a job is writing to {store.url()}; run gc once it has ended")
            if needs_sweep(store):
                with Engine(store, Runner(), sweep.__module__) as engine:
                    sweep(engine)
            stack.enter_context(new_epoch(store))
        manifests, (known, unread) = all_manifests(store), known_runs(store)
        pinned = {url: run.record.dataset_version for url, run in known.items() if run.step < run.record.settings.steps}
        # A run that cannot be read might need any version.
        kept = [at for at in manifests if unread or at in manifests[-keep:] or at.version in pinned.values()]
        old = sorted({at.version for at in manifests} - {at.version for at in kept})
        files = garbage.unpublished(store, kept) | garbage.unused_staging(store, kept, everything=staging)
        if not dry_run:
            # Manifests first, so that no version is ever seen without its files.
            store.remove_files(list(map(manifest_name, old)))
            garbage.remove(store, [*files, *leases(store, JOB)])
    return {
        "dry_run": dry_run,
        "versions_removed": old,
        "versions_kept": [at.version for at in kept],
        "unfinished_runs": pinned,
        "unreachable_runs": unread,
        "files": len(files),
        "bytes": sum(files.values()),
    }

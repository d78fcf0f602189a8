"""`gc`: deletes old versions and unused files."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.curation.core.locations import Location, listed
from pairloom.curation.dataset.collection import Collection
from pairloom.curation.dataset.leases import exclusive_lock, leases, new_epoch
from pairloom.curation.dataset.manifest import all_manifests, manifest_name
from pairloom.curation.dataset.reader import open_dataset
from pairloom.curation.dataset.retiring import retire
from pairloom.pipelines.engine.engine import Engine, Runner
from pairloom.pipelines.stages.takedown.sweep import JOB, needs_sweep, sweep
from pairloom.trainer.runs.pins import named_traces, pinned_versions, refresh_notes
from pairloom.trainer.runs.run import traced_runs

KEEP_VERSIONS = 3


def gc(
    dataset: Location,
    *,
    keep: int = KEEP_VERSIONS,
    staging: bool = False,
    forget_runs: Location | Sequence[Location] = (),
    dry_run: bool = False,
) -> dict[str, Any]:
    """Deletes all but the newest `keep` versions and those of unfinished runs, and the files that none of them needs.

    An unfinished run keeps its version even if its folder is gone, until it is named in `forget_runs`.
    With `staging`, all staged work goes too; the next `curate` carries published samples on from shards and tables.
    """
    if keep < 1:
        raise UsageError(f"--keep {keep}: use 1 or more")
    store = open_dataset(dataset).store
    forgotten = (
        {at.name: at.note.run for at in named_traces(traced_runs(store), listed(forget_runs))} if forget_runs else {}
    )
    with ExitStack() as stack:
        if not dry_run:
            stack.enter_context(exclusive_lock(store))
            if any(leases(store, JOB).values()):
                raise PairloomError(f"a job is writing to {store.url()}; run gc once it has ended")
            if needs_sweep(store):
                with Engine(store, Runner(), sweep.__module__) as engine:
                    sweep(engine)
            stack.enter_context(new_epoch(store))
        manifests = all_manifests(store)
        if not dry_run:
            retire(store, manifests)
        traces = [trace for trace in traced_runs(store) if trace.name not in forgotten]
        pins = [
            (trace, version) for trace in traces for version in pinned_versions(trace, [at.version for at in manifests])
        ]
        pinned = {version for _, version in pins}
        kept = [at for at in manifests if at in manifests[-keep:] or at.version in pinned]
        old = sorted({at.version for at in manifests} - {at.version for at in kept})
        collection = Collection.of(store, kept, staging=staging)
        if dry_run:
            freed = collection.estimate()
        else:
            # Manifests first, so that no version is ever seen without its files.
            store.remove_files(list(map(manifest_name, old)))
            freed = collection.carry_out()
            store.remove_files([*leases(store, JOB), *forgotten])
            refresh_notes(store, traces)
    unreachable = {trace.note.run: trace.problem for trace in traces if not trace.run}
    return {
        "dry_run": dry_run,
        "versions_removed": old,
        "versions_kept": [at.version for at in kept],
        "unfinished_runs": {trace.note.run: version for trace, version in pins if trace.run},
        "unreachable_runs": unreachable,
        "kept_for_unreachable_runs": {
            run: sorted({version for trace, version in pins if not trace.run and trace.note.run == run})
            for run in unreachable
        },
        "runs_forgotten": sorted(set(forgotten.values())),
        "files": freed.files,
        "bytes": freed.bytes,
    }

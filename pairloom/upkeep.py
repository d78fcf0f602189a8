"""`takedown`, `gc` and `compact`, for Python and the command line alike."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from pairloom.curation.dataset import garbage
from pairloom.curation.dataset.leases import alone, leases, new_epoch
from pairloom.curation.dataset.manifest import all_manifests, manifest_name
from pairloom.curation.dataset.reader import Dataset, open_dataset
from pairloom.curation.errors import PairloomError, UsageError
from pairloom.curation.filters.blocklists import checked_host
from pairloom.curation.progress import say
from pairloom.curation.storage import Location, Store, listed
from pairloom.curation.takedown.orders import Takedowns
from pairloom.pipelines.compacting import run_compaction
from pairloom.pipelines.engine.engine import Engine, Runner
from pairloom.pipelines.takedown.request import run_takedown
from pairloom.pipelines.takedown.sweeping import JOB, needs_sweep, sweep
from pairloom.trainer.runs import Run, is_run, open_run

KEEP_VERSIONS = 3


def takedown(
    dataset: Location,
    names: Location | Sequence[Location] = (),
    *,
    hosts: str | Sequence[str] = (),
    runs: Location | Sequence[Location] = (),
    dry_run: bool = False,
    workers: int | None = None,
) -> dict[str, Any]:
    """Removes images, their copies and their texts from every version for good, and keeps them out of later crawls.

    A name is a URL, path, id, key or SHA-256 as for `explain`, or an image file. `runs` adds to the runs that the
    dataset knows of: the result lists those that trained on the images, and their logs lose the texts.
    """
    names, hosts = listed(names), [checked_host(host, "--host") for host in listed(hosts)]
    if not (names or hosts) or not all(map(str.strip, names)):
        raise UsageError("name what to remove: a URL, path, id, key or image file, or a --host")
    runner, store = Runner(workers=workers), open_dataset(dataset).store
    given = {run.url: run for run in map(open_run, listed(runs))}
    result = run_takedown(store, names, hosts, runner, dry_run=dry_run)
    known, unread = _known_runs(store)
    trained, removed = [], Takedowns.read(store).order.keys
    for url, run in sorted((known | given).items()):
        try:
            if (use := run.trained_on(result["images"]))["steps"]:
                trained.append({"run": url} | use)
            if not dry_run:
                run.forget(removed)
        except (PairloomError, OSError) as error:
            unread[url] = str(error)
    return result | {"runs": trained, "unreachable_runs": unread}


def gc(dataset: Location, *, keep: int = KEEP_VERSIONS, staging: bool = False, dry_run: bool = False) -> dict[str, Any]:
    """Deletes all but the newest `keep` versions and those of unfinished runs, and the files that none of them needs.

    With `staging`, all staged work goes too, so the next `curate` reads, fetches and embeds every source again.
    """
    if keep < 1:
        raise UsageError(f"--keep {keep}: use 1 or more")
    store = open_dataset(dataset).store
    with ExitStack() as stack:
        if not dry_run:
            stack.enter_context(alone(store))
            if any(leases(store, JOB).values()):
                raise PairloomError(f"a job is writing to {store.url()}; run gc once it has ended")
            if needs_sweep(store):
                with Engine(store, Runner(), sweep.__module__) as engine:
                    sweep(engine)
            stack.enter_context(new_epoch(store))
        manifests, (known, unread) = all_manifests(store), _known_runs(store)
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


def compact(dataset: Location, *, shard_samples: int | None = None, workers: int | None = None) -> Dataset:
    """Publishes the same samples in shards of even size that hold their current texts, and returns that version."""
    if shard_samples is not None and shard_samples < 1:
        raise UsageError(f"--shard-samples {shard_samples}: use 1 or more")
    compacted, is_new = run_compaction(Store(dataset), shard_samples, Runner(workers=workers))
    if not is_new:
        say(f"Version {compacted.version} is compact already.")
    return compacted


def _known_runs(store: Store) -> tuple[dict[str, Run], dict[str, str]]:
    """The runs that have announced themselves and still exist, and why any others cannot be read."""
    found, unread = {}, {}
    for url in (store.read_json(name)["run"] for name in store.names("runs") if name.endswith(".json")):
        try:
            if is_run(Store(url)):
                found[url] = open_run(url)
        except (PairloomError, OSError) as error:
            unread[url] = str(error)
    return found, unread

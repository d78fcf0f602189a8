"""Makes a dataset agree with its recorded removals. Every step can be repeated, so a killed sweep is run again."""

from collections.abc import Collection

from pairloom.curation.core.store import Store
from pairloom.curation.dataset import garbage
from pairloom.curation.dataset.leases import leases, new_epoch
from pairloom.curation.dataset.manifest import all_manifests
from pairloom.curation.dataset.retiring import retire
from pairloom.curation.takedown.removals import UNFINISHED, Takedowns
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.stages.takedown.staging import erase_derived, erase_images, redirect_packs
from pairloom.pipelines.stages.takedown.versions import erased_parts, republish

JOB = "job"


def lease_kind(takedowns: Takedowns) -> str:
    """A job's lease names the requests that it knows of."""
    return f"{JOB}-{takedowns.requests}"


def uninformed_jobs(store: Store) -> dict[str, bool]:
    """The leases of jobs that began before the last request and may have stored what it covers; which are alive."""
    informed = lease_kind(Takedowns.read(store))
    return {name: alive for name, alive in leases(store, JOB).items() if informed not in name}


def needs_sweep(store: Store) -> bool:
    return store.exists(UNFINISHED) or not all(uninformed_jobs(store).values())


def sweep(engine: Engine, ledgers: Collection[str] | None = None) -> None:
    """The caller must be alone with the dataset. If it knows which `ledgers` have rows to erase, no other is read."""
    store, takedowns = engine.store, Takedowns.read(engine.store)
    ended = [name for name, alive in uninformed_jobs(store).items() if not alive]
    with new_epoch(store):
        before = all_manifests(store)
        retire(store, before)
        after = erased_parts(engine, takedowns, before, ledgers)
        erase_derived(engine, takedowns, after[-1] if after else None)
        republish(
            engine, takedowns, [(old, new) for old, new in zip(before, after, strict=True) if new.parts != old.parts]
        )
        remainders = redirect_packs(engine, takedowns, manifests := all_manifests(store))
        named = erase_images(engine, takedowns)
        # Nothing says what these hold, and no version needs them.
        unused = garbage.unpublished(store, manifests) | garbage.unnamed_packs(store, named)
        unused |= garbage.unnamed_remainders(store, (file for pack in named for file in remainders.get(pack, ())))
        store.remove_files(list(unused))
    store.remove_files([*ended, UNFINISHED])

"""The takedown job: its stages in order."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from pairloom.curation.core import roots
from pairloom.curation.core.blobs import Blob
from pairloom.curation.core.config import resolve
from pairloom.curation.core.errors import PairloomError, RowFailure
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.leases import exclusive_lock, new_epoch
from pairloom.curation.dataset.manifest import Manifest, all_manifests
from pairloom.curation.dataset.packs import stored_form
from pairloom.curation.fetching.spellings import normal_forms, normal_url
from pairloom.curation.images.settings import ImageSettings
from pairloom.curation.report.names import UnclearName, is_url, several_images, spellings_of
from pairloom.curation.sources.files import Volume
from pairloom.curation.sources.settings import SourceSettings
from pairloom.curation.takedown.fingerprints import describable
from pairloom.curation.takedown.removals import Removal, Takedowns, record_removal
from pairloom.pipelines.engine.engine import Engine, Runner
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.stages.takedown.copies import find_copies
from pairloom.pipelines.stages.takedown.look_up import Covered, Named, named_by, near_misses, widened
from pairloom.pipelines.stages.takedown.staging import staged_tables
from pairloom.pipelines.stages.takedown.sweep import needs_sweep, sweep, uninformed_jobs


class ExampleImage(NamedTuple):
    facts: dict[str, Any]
    jpeg: bytes


def run_takedown(
    store: Store, names: Sequence[str], hosts: Sequence[str], runner: Runner, *, dry_run: bool, exact: bool = False
) -> dict[str, Any]:
    """Tells what was removed, or would be, by keys and addresses alone."""
    with nullcontext() if dry_run else exclusive_lock(store), Engine(store, runner, __name__) as engine:
        manifests, staged, earlier = all_manifests(store), staged_tables(store), Takedowns.read(store)
        examples = {name: found for name in names if (found := _example(name, manifests[-1]))}
        named = named_by(engine, {name: spellings_of(name) for name in names}, manifests, staged)
        tables = sorted({part.ledger.path for manifest in manifests for part in manifest.parts}) + staged
        known = {*named, *examples, *earlier.removal.keys}
        if unknown := [name for name in names if not (is_url(name) or name in known)]:
            _refuse_unknown(engine, unknown, tables)
        removal = Removal.union([Removal(hosts=tuple(hosts)), *_seeds(names, named, examples)])
        removal, covered = widened(engine, removal, tables)
        jpegs = {facts["key"]: jpeg for facts, jpeg in examples.values() if describable(pa.Table.from_pylist([facts]))}
        copies = find_copies(engine, removal.keys, jpegs, manifests, staged)
        removal = Removal.union([removal, copies.removal])
        if copies.removal.keys:
            removal, covered = widened(engine, removal, tables)
        _check_namesakes(named, examples, removal)
        endings = {name for name, found in named.items() if found.by_ending} - examples.keys()
        urls = {name: spellings_of(name) for name in names if is_url(name) or name in endings}
        unmet = [url for url in urls if not (url in named and named[url].is_stored)]
        newest = [part.ledger.path for part in manifests[-1].parts]
        nearly = near_misses(engine, urls, removal, tables if unmet else newest)
        if not exact:
            _refuse_near_misses(earlier, {url: nearly[url] for url in unmet if url in nearly})
        is_stored = any(found.pairs for found in covered.values())
        if not dry_run:
            _check_files(engine, manifests, covered)
            _carry_out(engine, removal, earlier.removal, {table for table in covered if covered[table].pairs})
    by_version = {at.version: sum(covered[part.ledger.path].pairs for part in at.parts) for at in manifests}
    # A request that is made again finds rows that no longer name their copies.
    same_request = [at for at in earlier.removals if set(at.keys) & set(removal.keys)]
    return {
        "dry_run": dry_run,
        "removed": is_stored,
        "not_found": [normal_url(url) for url in urls if url not in named],
        "near_misses": {normal_url(url): addresses for url, addresses in nearly.items()},
        "samples": sorted({key for found in covered.values() for key in found.samples}),
        "pairs": by_version[manifests[-1].version],
        "versions": [version for version, pairs in by_version.items() if pairs],
        "origins": sorted({origin for found in covered.values() for origin in found.origins}),
        "images": list(Removal.union([removal, *same_request]).keys),
        "hosts": list(removal.hosts),
        "similar": sorted(set(copies.similar) - set(removal.keys)),
        "running_jobs": 0 if dry_run else sum(uninformed_jobs(store).values()),
    }


def _check_files(engine: Engine, manifests: Sequence[Manifest], covered: Mapping[str, Covered]) -> None:
    """Once the removal is recorded, a damaged file that the sweep needs would also stop the job that repairs it."""
    needed: list[Blob | None] = []
    for manifest in manifests:
        if changing := [part for part in manifest.parts if covered[part.ledger.path].pairs]:
            needed += [manifest.report, *(blob for part in changing for blob in part.blobs)]
    blobs = list(dict.fromkeys(filter(None, needed)))
    try:
        engine.run("Checking files", blobs, partial(_check, engine.store), total=len(blobs), unit="files")
    except PairloomError as error:
        raise PairloomError(f"nothing was removed: {error}") from None


def _check(store: Store, blob: Blob) -> None:
    store.check(blob)
    advance(1)


def _carry_out(engine: Engine, removal: Removal, in_force: Removal, holders: Collection[str]) -> None:
    was_finished = not needs_sweep(engine.store)
    if holders or Removal.union([removal, in_force]).model_dump() != in_force.model_dump():
        with new_epoch(engine.store):
            record_removal(engine.store, removal, requested=True)
    if needs_sweep(engine.store):
        sweep(engine, holders if was_finished else None)


def _seeds(names: Sequence[str], named: Mapping[str, Named], examples: Mapping[str, ExampleImage]) -> list[Removal]:
    """A URL or a file that the dataset has not met yet is still kept out of it."""
    seeds = [Removal(keys=(at.facts["key"],), files=(at.facts["sha256"],)) for at in examples.values()]
    for name in names:
        if is_url(name):
            seeds.append(Removal(urls=tuple(normal_forms(name))))
        elif name not in named and name not in examples:
            seeds.append(Removal(keys=(name,)))
        if (found := named.get(name)) and not (found.by_ending and name in examples):
            is_certain = is_url(name) or name.strip() in (*found.removal.keys, *found.removal.files)
            if len(found.images) > 1 and not is_certain:
                raise several_images(name, found.images, "nothing was removed")
            if not (
                found.removal.keys or found.removal.files or found.removal.urls or is_url(name) or name in examples
            ):
                raise PairloomError(
                    f"nothing was removed: no image could be read for {name}, and it has no URL to block"
                )
            seeds.append(found.removal)
    return seeds


def _check_namesakes(named: Mapping[str, Named], examples: Mapping[str, ExampleImage], removal: Removal) -> None:
    """A file in the current folder may share its name with another picture in the dataset."""
    for name in examples.keys() & named.keys():
        others = {key: origin for key, origin in named[name].images.items() if key not in removal.keys}
        if named[name].by_ending and others:
            raise several_images(name, {name: os.path.abspath(name)} | others, "nothing was removed")


def _refuse_unknown(engine: Engine, names: Sequence[str], tables: Sequence[str]) -> None:
    problem = (
        f"nothing was removed: {names[0]} is no image file, and no version has a pair with that path, source, id, "
        "key or SHA-256 (a host goes after --host)"
    )
    if nearly := near_misses(engine, {name: spellings_of(name) for name in names}, Removal(), tables):
        raise UnclearName(f"{problem}. The dataset has these near misses", "near_misses", nearly)
    raise PairloomError(problem)


def _refuse_near_misses(earlier: Takedowns, nearly: Mapping[str, Sequence[str]]) -> None:
    # A killed takedown may have erased the rows that its URLs named.
    resumed = set(earlier.removal.urls if nearly and needs_sweep(earlier.store) else ())
    if nearly := {url: addresses for url, addresses in nearly.items() if not normal_forms(url) & resumed}:
        message = (
            f"nothing was removed: the dataset holds no image under {next(iter(nearly))}, but has near misses. Add "
            "those that you mean to the command, or add --exact to block the URL and leave them"
        )
        raise UnclearName(message, "near_misses", nearly)


def _example(name: str, newest: Manifest) -> ExampleImage | None:
    """A web address is never requested."""
    if is_url(name) or not roots.allows(name) or not ("://" in name or os.path.isfile(name)):
        return None
    stored_with = {key.removeprefix("image."): at for key, at in newest.settings.items() if key.startswith("image.")}
    try:
        original = (volume := Volume(name)).content(volume.path, SourceSettings().max_image_bytes)
    except (RowFailure, PairloomError):
        return None
    facts, jpeg = stored_form(original, resolve(ImageSettings, stored_with, {"ocr": False}))
    return ExampleImage(facts, jpeg) if jpeg else None

"""`curate`, for Python and the command line alike."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pairloom.curation.core.config import flattened, read_config
from pairloom.curation.core.credentials import masked
from pairloom.curation.core.errors import UsageError
from pairloom.curation.core.locations import Location, listed
from pairloom.curation.core.progress import say
from pairloom.curation.core.roots import canonical
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import versions
from pairloom.curation.dataset.reader import Dataset, as_source
from pairloom.curation.filters.presets import preset_settings
from pairloom.curation.sources.files import IMAGE_SUFFIXES, is_web, suffix_of
from pairloom.pipelines.engine.engine import LOCAL, Runner
from pairloom.pipelines.jobs.curate import run_curation
from pairloom.pipelines.jobs.dry_run import estimate
from pairloom.pipelines.jobs.request import Request


def curate(
    sources: Location | Sequence[Location],
    out: Location,
    *,
    settings: Mapping[str, Any] | None = None,
    config: Location | None = None,
    presets: Sequence[str] = (),
    embed: bool = False,
    regions: bool = False,
    ocr: bool = False,
    exclude: Location | Sequence[Location] = (),
    move_sources: Mapping[Location, Location] | None = None,
    remove_sources: Location | Sequence[Location] = (),
    allow_loss: bool = False,
    runner: str = LOCAL,
    scheduler: str | None = None,
    workers: int | None = None,
    beam_options: Sequence[str] = (),
) -> Dataset:
    """Adds the sources to the dataset at `out` and returns its newest version.

    `settings`, nested or dotted, wins over the YAML file `config`, that over `presets`, and all of them over the
    previous version's settings. `scheduler` is the address of a Dask cluster, for `runner="dask"`.
    `move_sources` says where earlier sources are now. `allow_loss` lets samples go whose images are gone or spoiled.
    """
    request, store = _request(sources, exclude, presets, config, settings, embed, regions, ocr), Store(out)
    moved = {os.fspath(old): os.fspath(new) for old, new in (move_sources or {}).items()}
    request = replace(request, moved=moved, removed=list(map(masked, listed(remove_sources))), allow_loss=allow_loss)
    if not request.sources and not versions(store):
        raise UsageError(f"name at least one source: {store.url()} is not a dataset yet")
    _check_out(store, request)
    chosen = Runner(name=runner, workers=workers, options=beam_options, scheduler=scheduler)
    with request.with_credentials():
        dataset, is_new = run_curation(store, request, chosen)
    if not is_new:
        say(f"Nothing has changed since version {dataset.version}.")
    return dataset


def dry_run(
    sources: Location | Sequence[Location],
    out: Location,
    *,
    settings: Mapping[str, Any] | None = None,
    config: Location | None = None,
    presets: Sequence[str] = (),
    embed: bool = False,
    regions: bool = False,
    ocr: bool = False,
    workers: int | None = None,
) -> dict[str, Any]:
    """Estimates the yield, time and disk of `curate` from a small random part of the sources. `out` is only read."""
    request = _request(sources, (), presets, config, settings, embed, regions, ocr)
    if not request.sources:
        raise UsageError("name at least one source to try")
    with request.with_credentials():
        return estimate(Store(out), request, workers)


def _check_out(store: Store, request: Request) -> None:
    store.check_shared()
    if store.fs.isfile(store.root):
        raise UsageError(f"--out {store.url()} is a file; a dataset is a folder")
    if versions(store):
        return
    # As a dataset it would no longer be read as a folder of images, or of classes. A source inside it still would.
    sources = set(map(canonical, request.sources))
    inner = [name for name in store.names() if not suffix_of(name) and canonical(store.url(name)) not in sources]
    has_images = any(suffix_of(name) in IMAGE_SUFFIXES for folder in ("", *inner) for name in store.names(folder))
    if has_images or canonical(store.url()) in sources:
        raise UsageError(f"--out {store.url()} holds input of yours; give the dataset a folder of its own")


def _request(
    sources: Location | Sequence[Location],
    exclude: Location | Sequence[Location],
    presets: Sequence[str],
    config: Location | None,
    settings: Mapping[str, Any] | None,
    embed: bool,
    regions: bool,
    ocr: bool,
) -> Request:
    flags = {"embed.enabled": embed, "regions.enabled": regions, "image.ocr": ocr}
    switches = {key: True for key, on in flags.items() if on}
    given = preset_settings(listed(presets)) | flattened(read_config(config)) | flattened(settings or {}) | switches
    given = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in given.items()}
    if model := given.get("embed.model"):
        from pairloom.trainer.export.export import as_reference

        given["embed.model"] = as_reference(str(model))
    given_names = listed(sources, as_source) + listed(exclude, as_source)
    names = {at: masked(at) if is_web(at) else at for at in given_names}
    return Request(
        sources=[names[at] for at in listed(sources)],
        excluded=[names[at] for at in listed(exclude)],
        settings=given,
        whole_urls={name: whole for whole, name in names.items() if name != whole},
    )

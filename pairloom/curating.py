"""`curate`, for Python and the command line alike."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from pairloom.curation.config import flattened, read_config
from pairloom.curation.dataset.manifest import versions
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.errors import UsageError
from pairloom.curation.models.locating import with_absolute_folder
from pairloom.curation.progress import say
from pairloom.curation.storage import Store
from pairloom.pipelines.curate import run_curation
from pairloom.pipelines.engine.engine import LOCAL, Runner
from pairloom.pipelines.request import Request

Location = str | os.PathLike[str]


def curate(
    sources: Location | Sequence[Location],
    out: Location,
    *,
    settings: Mapping[str, Any] | None = None,
    config: Location | None = None,
    embed: bool = False,
    ocr: bool = False,
    exclude: Location | Sequence[Location] = (),
    runner: str = LOCAL,
    workers: int | None = None,
    beam_options: Sequence[str] = (),
) -> Dataset:
    """Adds the sources to the dataset at `out` and returns its newest version.

    `settings`, nested or dotted, wins over the YAML file `config`, which wins over the previous version's settings.
    """
    switches = {key: True for key, on in {"embed.enabled": embed, "image.ocr": ocr}.items() if on}
    given = flattened(read_config(config)) | flattened(settings or {}) | switches
    given = with_absolute_folder(given, "embed.model")
    request = Request(sources=_listed(sources), excluded=_listed(exclude), settings=given)
    store = Store(out)
    if not request.sources and not versions(store):
        raise UsageError(f"name at least one source: {store.url()} is not a dataset yet")
    if store.fs.isfile(store.root):
        raise UsageError(f"--out {store.url()} is a file; a dataset is a folder")
    dataset, is_new = run_curation(store, request, Runner(name=runner, workers=workers, options=beam_options))
    if not is_new:
        say(f"Nothing has changed since version {dataset.version}.")
    return dataset


def _listed(locations: Location | Sequence[Location]) -> list[str]:
    return [os.fspath(at) for at in ([locations] if isinstance(locations, str | os.PathLike) else locations)]

"""`sources`: lists what a dataset was made from."""

from typing import Any

from pairloom.curation.core.locations import Location
from pairloom.curation.dataset.reader import open_dataset
from pairloom.pipelines.jobs.source_changes import vanished_sources


def list_sources(dataset: Location, version: int | None = None) -> list[dict[str, Any]]:
    """Each source's `location` and `pairs`, whether it is `excluded` (an evaluation source) and has `vanished`."""
    manifest = open_dataset(dataset, version).manifest
    sources = [(source, False) for source in manifest.sources] + [(source, True) for source in manifest.excluded]
    gone = set(vanished_sources([source.location for source, _ in sources]))
    return [
        {"location": at.location, "pairs": at.pair_count, "excluded": excluded, "vanished": at.location in gone}
        for at, excluded in sources
    ]

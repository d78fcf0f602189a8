"""Fetches the images that staged records name by URL."""

from collections.abc import Sequence

from pairloom.curation.dataset.manifest import StagedSplit
from pairloom.curation.errors import PairloomError
from pairloom.curation.filters.blocklists import Blocklists
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.job import Job


def fetch(engine: Engine, job: Job, splits: Sequence[StagedSplit], blocklists: Blocklists) -> list[StagedSplit]:
    if any(split.urls for split in splits):
        raise PairloomError("sources with image URLs cannot be fetched yet")
    return list(splits)

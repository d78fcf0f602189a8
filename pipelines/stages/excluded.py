"""Finds the distinct images of the evaluation sources, by the stages that find those of the dataset."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow.compute as pc

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset.bundles import records_of
from pairloom.curation.dataset.carried import Carried
from pairloom.curation.dataset.manifest import Source, StagedSplit
from pairloom.curation.filters.blocklists import Blocklists
from pairloom.curation.filters.settings import FilterSettings
from pairloom.pipelines.engine.chain import Chain, Later
from pairloom.pipelines.stages.clean import clean
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.exact_duplicates import find_images
from pairloom.pipelines.stages.fetch import Fetched, UrlIndexes, fetch
from pairloom.pipelines.stages.segments import Segment
from pairloom.pipelines.stages.takedown.keep_out import Checked, keep_out

# An evaluation image counts whatever its size or text.
_NO_FILTERS = FilterSettings(min_side=0, blank=False)
NOTHING_BLOCKED = Blocklists(frozenset(), frozenset())


class ExcludedSource(NamedTuple):
    source: Source
    fetched: Fetched
    checked: Checked
    found: Later[list[Segment]]

    def images(self) -> list[Segment]:
        if not (images := self.found()):
            raise PairloomError(f"--exclude {self.source.location} holds no image that can be read")
        return images

    def downloaded(self, job: JobContext) -> Source:
        """An evaluation image goes on keeping its copies out after its link has died, so it is not asked for again."""
        splits = [_without_links(job, split) for split in self.fetched.filled().values()]
        return self.source.model_copy(update={"splits": splits})


def find_evaluation_images(
    chain: Chain, job: JobContext, sources: Sequence[Source], indexes: UrlIndexes
) -> list[ExcludedSource]:
    job, found = replace(job, settings=job.settings.model_copy(update={"filter": _NO_FILTERS})), []
    for source in sources:
        fetched = fetch(chain, job, dict(enumerate(source.splits)), NOTHING_BLOCKED, indexes)
        checked = keep_out(chain, job, fetched.bundles, None, source.pair_count)
        cleaned = clean(chain, checked.job, fetched.bundles, NOTHING_BLOCKED, source.pair_count)
        images = find_images(chain, job, cleaned, [], Carried(), source.pair_count)
        found.append(ExcludedSource(source, fetched, checked, images.changed))
    return found


def _without_links(job: JobContext, split: StagedSplit) -> StagedSplit:
    if not (split.urls and split.fetched):
        return split
    records = records_of(job.store, split.model_copy(update={"records": split.fetched}))
    records = with_columns(records, url=pc.if_else(records["key"].is_valid(), None, records["url"]))
    path, urls = job.stage_table("records", records), len(records) - records["url"].null_count
    return split.model_copy(update={"records": path, "fetched": path, "start": None, "urls": urls})

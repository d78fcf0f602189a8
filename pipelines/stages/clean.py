"""Cleans the texts, and applies the rules that judge a pair by its own row."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from pairloom.curation.core.blobs import digest
from pairloom.curation.dataset.manifest import StagedSplit
from pairloom.curation.dataset.pairs import cleaned_texts, pairs_of
from pairloom.curation.dataset.privacy import without_private_data
from pairloom.curation.dataset.schemas import PAIRS, conformed
from pairloom.curation.dedup.entries import with_keys
from pairloom.curation.filters.blocklists import Blocklists
from pairloom.curation.filters.custom import apply_function, code_digest
from pairloom.curation.filters.rules import apply_rules
from pairloom.curation.takedown.erasing import erased, is_erased
from pairloom.curation.takedown.suspects import held_out
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.exact_duplicates import ShuffleInput

# Raise it when cleaning gives other pairs for the same records and settings.
_CLEANING_VERSION = 3


def clean(engine: Engine, job: JobContext, splits: Sequence[StagedSplit], blocklists: Blocklists) -> list[ShuffleInput]:
    """Cleans texts and applies the rules. Gives a table of pairs for each split."""
    function = job.settings.filter.function
    listed = digest(sorted(blocklists.hosts), sorted(blocklists.hashes), function and code_digest(function))
    step = partial(_clean_split, job, blocklists, listed)
    paths = engine.run("Cleaning texts", splits, step, total=sum(split.pairs for split in splits))
    return [ShuffleInput("pairs", path, index) for index, path in enumerate(paths)]


def _clean_split(job: JobContext, blocklists: Blocklists, listed: str, split: StagedSplit) -> str:
    store, settings = job.store, job.settings
    inputs = [_CLEANING_VERSION, split.records, settings.text, job.takedowns.requests]
    # Only this split's, so that a new suspect has no other split cleaned again.
    table = job.takedowns.suspects
    suspects = with_keys(store.read_table(table), store.read_table(split.records, ["key"])["key"]) if table else None
    held = [suspects.to_pylist()] if suspects else []

    def cleaned() -> pa.Table:
        records = store.read_table(split.records)
        # A job beside this one may have staged the same split again, and not have checked it yet.
        records = erased(records, job.takedowns.removal.covers(records)) if job.takedowns else records
        records = without_private_data(records, settings.text)
        pairs = pairs_of(
            records, store.read_table(job.table_once("texts", inputs, partial(cleaned_texts, records, settings.text)))
        )
        pairs = apply_rules(held_out(erased(pairs, is_erased(pairs)), suspects), settings.filter, blocklists)
        if settings.filter.function:
            pairs = apply_function(store, pairs, settings.filter.function)
        return conformed(pairs, PAIRS)

    path = job.table_once("screened", [*inputs, settings.filter, listed, *held], cleaned)
    advance(split.pairs)
    return path

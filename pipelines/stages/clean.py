"""Cleans the texts, and applies the rules that judge a pair by its own row."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from pairloom.curation.core.blobs import digest
from pairloom.curation.dataset.bundles import Bundle
from pairloom.curation.dataset.pairs import cleaned_texts, pairs_of
from pairloom.curation.dataset.privacy import without_private_data
from pairloom.curation.dataset.schemas import PAIRS, conformed
from pairloom.curation.dedup.entries import with_keys
from pairloom.curation.filters.blocklists import Blocklists
from pairloom.curation.filters.custom import apply_function, code_digest
from pairloom.curation.filters.rules import apply_rules
from pairloom.curation.settings import CurateSettings
from pairloom.curation.takedown.erasing import erased, is_erased
from pairloom.curation.takedown.suspects import held_out
from pairloom.pipelines.engine.chain import Chain, Later
from pairloom.pipelines.engine.stage import Stage
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.exact_duplicates import ShuffleInput

# Raise it when cleaning gives other pairs for the same records and settings.
_CLEANING_VERSION = 3


def clean(
    chain: Chain, job: Later[JobContext], bundles: Later[Sequence[Bundle]], blocklists: Blocklists, total: int
) -> Later[list[ShuffleInput]]:
    """Cleans texts and applies the rules. Gives a table of pairs for each bundle."""

    def tasks() -> list[tuple[JobContext, str, Bundle]]:
        known = job()
        rules = cleaning_rules(known.settings, blocklists)
        return [(known, rules, bundle) for bundle in bundles()]

    paths = chain.add(tasks, Stage("Cleaning texts", [partial(_clean_bundle, blocklists)], total=total))
    return lambda: [ShuffleInput("pairs", path, bundle) for path, bundle in zip(paths(), bundles(), strict=True)]


def cleaning_rules(settings: CurateSettings, blocklists: Blocklists) -> str:
    """Names what cleaning depends on besides the settings."""
    function = settings.filter.function
    return digest(
        _CLEANING_VERSION, sorted(blocklists.hosts), sorted(blocklists.hashes), function and code_digest(function)
    )


def _clean_bundle(blocklists: Blocklists, task: tuple[JobContext, str, Bundle]) -> str:
    job, listed, bundle = task
    store, settings = job.store, job.settings
    inputs = [_CLEANING_VERSION, bundle.records, bundle.spans, settings.text, job.takedowns.requests]
    # Only this bundle's, so that a new suspect has no other bundle cleaned again.
    table = job.takedowns.suspects
    suspects = with_keys(store.read_table(table), bundle.read(store, ["key"])["key"]) if table else None
    held = [suspects.to_pylist()] if suspects else []

    def cleaned() -> pa.Table:
        records = bundle.read(store)
        # A job beside this one may have staged the same split again, and not have checked it yet.
        records = erased(records, job.takedowns.removal.covers(records)) if job.takedowns else records
        records = without_private_data(records, settings.text)
        pairs = pairs_of(
            records, store.read_table(job.table_once("texts", inputs, partial(cleaned_texts, records, settings.text)))
        )
        pairs = apply_rules(held_out(erased(pairs, is_erased(pairs)), suspects), settings.filter, blocklists)
        if settings.filter.function:
            pairs = apply_function(store, pairs, settings.filter.function)
        return conformed(pairs if settings.image.ocr else pairs.drop_columns("ocr"), PAIRS)

    path = job.table_once("screened", [*inputs, settings.filter, settings.image.ocr, listed, *held], cleaned)
    advance(bundle.pairs)
    return path

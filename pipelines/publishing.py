"""Writes a version's shards and tables. Nothing written here is visible until the manifest is."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from pairloom.curation.dataset.embeddings import embeddings_table
from pairloom.curation.dataset.manifest import Manifest, Part, Reference
from pairloom.curation.dataset.packs import read_jpegs
from pairloom.curation.dataset.schemas import LEDGER, SAMPLES
from pairloom.curation.dataset.shards import write_shard
from pairloom.curation.dataset.verdicts import settle
from pairloom.curation.errors import PairloomError
from pairloom.curation.report.summary import summarize
from pairloom.curation.storage import Blob
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.job import Home, Job

# Loaders give each worker whole shards, so even a small dataset gets several.
_MIN_SHARDS = 8
_MIN_SHARD_SAMPLES = 256
_IMAGES_IN_MEMORY = 256


class PartPlan(NamedTuple):
    homes: list[Home]
    earlier: Part | None


def publish_parts(
    engine: Engine, job: Job, homes: Sequence[Home], reference: Reference | None, previous: Manifest | None
) -> tuple[list[Part], list[str]]:
    """Gives the parts, and where their summaries for the report are staged."""
    plans = _plan_parts(homes, previous.parts if previous else [], job.settings.publish.shard_samples)
    results = engine.run("Publishing", plans, partial(_publish, job, reference), total=sum(home.rows for home in homes))
    return [Part(**result) for result in results], [result["summary"] for result in results]


def _plan_parts(homes: Sequence[Home], earlier: Sequence[Part], shard_samples: int) -> list[PartPlan]:
    """Homes stay in the part that has them; new ones fill new parts."""
    unplaced = {home.name: home for home in homes}
    plans = [PartPlan([unplaced.pop(name) for name in part.homes if name in unplaced], part) for part in earlier]
    target = min(shard_samples, max(_MIN_SHARD_SAMPLES, sum(home.images for home in homes) // _MIN_SHARDS))
    filled = target
    for home in unplaced.values():
        if filled >= target:
            plans.append(PartPlan([], None))
            filled = 0
        plans[-1].homes.append(home)
        filled += home.images or home.rows
    return [plan for plan in plans if plan.homes]


def _publish(job: Job, reference: Reference | None, plan: PartPlan) -> dict[str, Any]:
    def is_whole(part: dict[str, Any]) -> bool:
        return all(map(job.store.holds, Part(**part).blobs)) and job.store.exists(part["summary"])

    inputs = [plan.homes, reference, plan.earlier and plan.earlier.shard]
    try:
        part = job.once("publish", inputs, partial(_write_part, job, reference, plan), is_whole)
    except OSError as error:
        raise PairloomError(f"cannot write the shard that begins with pack {plan.homes[0].name}: {error}") from error
    advance(part["pair_count"])
    return part


def _write_part(job: Job, reference: Reference | None, plan: PartPlan) -> dict[str, Any]:
    store = job.store
    pairs, survivors, texts = settle(pa.concat_tables(store.read_table(home.table) for home in plan.homes))
    samples = survivors.select([name for name in SAMPLES.names if name in survivors.column_names]).to_pylist()
    for sample, its_texts in zip(samples, texts, strict=True):
        sample["texts"] = its_texts
    earlier_offsets = _earlier_offsets(job, plan.earlier)
    tables, shard = {"ledger": pairs.select(LEDGER.names)}, None
    if samples:
        # A tar is shared for as long as it holds the same samples, even if they have gained texts.
        shard, offsets = plan.earlier and plan.earlier.shard, list(earlier_offsets.values())
        if not (shard and list(earlier_offsets) == survivors["sample"].to_pylist() and store.holds(shard)):
            shard, offsets = _new_shard(job, samples, survivors)
        for sample, offset in zip(samples, offsets, strict=True):
            sample.update(shard=shard.path, offset=offset)
        tables["samples"] = pa.Table.from_pylist(samples, SAMPLES)
        if reference:
            tables["embeddings"] = embeddings_table(store, reference, samples)
    part = Part(
        homes=[home.name for home in plan.homes],
        pair_count=len(pairs),
        sample_count=len(samples),
        captioned_count=sum(any(text["kind"] != "ocr" for text in its_texts) for its_texts in texts),
        shard=shard,
        **{name: store.put_table(f"tables/{name}", table) for name, table in tables.items()},
    )
    added = sum(sample["sample"] not in earlier_offsets for sample in samples)
    summary = store.put("staging/summaries", ".json", json.dumps(summarize(pairs, survivors, added)).encode())
    return part.model_dump() | {"summary": summary.path}


def _earlier_offsets(job: Job, earlier: Part | None) -> dict[str, int]:
    if not (earlier and earlier.samples):
        return {}
    stored = job.store.read_table(earlier.samples.path, ["sample", "offset"])
    return dict(zip(stored["sample"].to_pylist(), stored["offset"].to_pylist(), strict=True))


def _new_shard(job: Job, samples: list[dict[str, Any]], survivors: pa.Table) -> tuple[Blob, list[int]]:
    starts = range(0, len(survivors), _IMAGES_IN_MEMORY)
    jpegs = (jpeg for start in starts for jpeg in read_jpegs(job.store, survivors.slice(start, _IMAGES_IN_MEMORY)))
    return write_shard(job.store, zip(samples, jpegs, strict=True))

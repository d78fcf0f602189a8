"""When a job may carry the previous version's work forward unread, and what it leaves for the next."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation import RULES_VERSION
from pairloom.curation.core.blobs import digest
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.carried import Carried, MergedSegment
from pairloom.curation.dataset.leases import epoch
from pairloom.curation.dataset.manifest import SHARD_FORMAT, Content, Manifest, Part
from pairloom.curation.dedup import placeholders
from pairloom.curation.dedup.descriptor import DESCRIPTOR
from pairloom.curation.dedup.reviews import read_placeholder_reviews, read_reviews
from pairloom.curation.report.summary import Summary
from pairloom.curation.settings import CurateSettings
from pairloom.pipelines.engine.chain import Later
from pairloom.pipelines.jobs.preparation import Prepared
from pairloom.pipelines.jobs.request import remembered
from pairloom.pipelines.stages.clean import cleaning_rules
from pairloom.pipelines.stages.near_duplicates.findings import DedupRecord
from pairloom.pipelines.stages.near_duplicates.matches import Matches
from pairloom.pipelines.stages.segments import Segment


def basis_of(prepared: Prepared) -> str:
    """Names all that a verdict depends on besides the rows."""
    job = prepared.job
    return digest(
        [RULES_VERSION, SHARD_FORMAT, DESCRIPTOR],
        [remembered(job.settings), cleaning_rules(job.settings, prepared.blocklists), prepared.concepts],
        [prepared.reference, prepared.classifier, prepared.detector, prepared.categories],
        [job.takedowns.requests, read_reviews(job.store), read_placeholder_reviews(job.store)],
    )


def still_holds(store: Store, carried: Carried, basis: str) -> bool:
    return carried.basis in (basis, _until_gc(store, basis))


def next_basis(store: Store, basis: str, content: Content, summary: Summary) -> str | None:
    if not any(split.restored or split.carried for source in content.sources for split in source.splits):
        return basis
    # A restored placeholder has no pixels and is in no index, yet its rows count when the picture comes again.
    return None if placeholders.REASON in summary["counts"].get("reasons", {}) else _until_gc(store, basis)


def _until_gc(store: Store, basis: str) -> str:
    """Restored pairs have their pixels in shards, which `gc` may delete once a later version has rewritten them."""
    return digest(basis, epoch(store).hex())


def images_of(found: Matches) -> dict[str, tuple[str, int]]:
    record = DedupRecord.model_validate(found.dedup)
    return {name: (path, record.sizes[name]) for name, path in record.images.items()}


def only_gains(store: Store, carried: Carried, previous: Manifest, matches: dict[str, str]) -> bool:
    """Whether each carried image has kept its verdict. A review can make one the copy of an image that comes later."""
    before = {name: decided.matches for name, decided in DedupRecord.of(previous).decided.items()}
    for name in carried.images.keys() & matches.keys():
        if before.get(name) != matches[name]:
            keys = store.read_table(carried.images[name][0], ["key"])["key"].combine_chunks()
            if _decided(store, before.get(name), keys) != _decided(store, matches[name], keys):
                return False
    return True


def _decided(store: Store, matches: str | None, keys: pa.Array) -> list[dict[str, Any]]:
    wanted = pc.field("key").isin(keys) & (pc.field("verdict") != "doubtful")
    return store.read_table(matches).filter(wanted).to_pylist() if matches else []


def judges_all(settings: CurateSettings) -> bool:
    """A share of the dataset, or a sample's likeness to all others, changes with every new row."""
    return bool(settings.filter.top_share or settings.prune.similarity or settings.balance.concepts)


def segments_to_judge(
    merged: Later[list[MergedSegment]], carried: Carried, parts: Sequence[Part], settings: CurateSettings
) -> list[Segment]:
    """Those that got pairs, and the others of their parts, because a part is written whole."""
    segments = {segment.name: segment for segment in merged()}
    is_relative = judges_all(settings)
    names = {
        name
        for part in parts
        # `compact` makes new parts.
        if is_relative or part.ledger.path not in carried.summaries or not segments.keys().isdisjoint(part.segments)
        for name in part.segments
    }
    segments = {segment.name: segment for segment in carried.merged if segment.name in names} | segments
    return [Segment(*segments[name][:4]) for name in sorted(segments)]


def all_merged(merged: Later[list[MergedSegment]], carried: Carried) -> list[MergedSegment]:
    return list({segment.name: segment for segment in (*carried.merged, *merged())}.values())


def image_count(merged: Later[list[MergedSegment]], carried: Carried) -> int:
    return sum(segment.images for segment in all_merged(merged, carried))


def with_untouched(written: Sequence[Part], earlier: Sequence[Part]) -> list[Part]:
    """Each written part takes the place of the earlier one with its segments, and new ones come last."""
    return list({part.segments[0]: part for part in (*earlier, *written)}.values())

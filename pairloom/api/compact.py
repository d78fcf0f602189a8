"""`compact`: rewrites shards."""

from collections.abc import Sequence

from pairloom.curation.core.errors import UsageError
from pairloom.curation.core.locations import Location
from pairloom.curation.core.progress import say
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.reader import Dataset
from pairloom.pipelines.engine.engine import LOCAL, Runner
from pairloom.pipelines.jobs.compact import run_compaction


def compact(
    dataset: Location,
    *,
    shard_samples: int | None = None,
    runner: str = LOCAL,
    scheduler: str | None = None,
    workers: int | None = None,
    beam_options: Sequence[str] = (),
) -> Dataset:
    """Publishes the same samples in shards of even size that hold their current texts, and returns that version."""
    if shard_samples is not None and shard_samples < 1:
        raise UsageError(f"--shard-samples {shard_samples}: use 1 or more")
    chosen = Runner(name=runner, workers=workers, options=beam_options, scheduler=scheduler)
    compacted, is_new = run_compaction(Store(dataset), shard_samples, chosen)
    if not is_new:
        say(f"Version {compacted.version} is compact already.")
    return compacted

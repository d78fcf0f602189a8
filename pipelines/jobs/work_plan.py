"""Scales what each step of a small trial has used to a whole job, divided as the job's own planners would divide it."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from pairloom.curation.dedup.plan import plan_search, plan_verification
from pairloom.curation.fetching import plan as fetching
from pairloom.curation.settings import CurateSettings
from pairloom.pipelines.engine import routing
from pairloom.pipelines.engine.engine import Usage
from pairloom.pipelines.stages.model_tasks import chunk_size, task_count
from pairloom.pipelines.stages.publish import shard_target

COUNTS = ("tasks", "files_opened", "bytes_read", "bytes_shuffled", "files_written", "bytes_written")
_PIECES = {
    "bytes_read": "files_opened",
    "bytes_written": "files_written",
    "bytes_shuffled": "calls",
    "seconds": "calls",
}
_SEARCH = "Finding near copies"
# What a process takes before it has any rows, without a model.
_PROCESS_BYTES = 400 << 20
# What the driver, or a worker that plans, holds for each split, segment and shard.
_TABLE_BYTES = 4096
# A task holds its input about three times over: as it arrived, as one table, and as what it makes of it.
_COPIES = 3


@dataclass(frozen=True, kw_only=True)
class Shape:
    """How a job is divided."""

    workers: int
    rows: int
    pairs: int
    images: int
    splits: int
    batches: int
    packs: int
    segments: int
    """Those of the packs, and one for each batch with pairs that join no sample."""
    shards: int

    def scaled(self, rows: int, splits: int, batches: int, urls: float, workers: int, settings: CurateSettings) -> Self:
        """Of a job with rows like this one's, of which the share `urls` is to be fetched."""
        images, packs = round(self.images * rows / self.rows), math.ceil(batches * (1 - urls))
        if wanted := round(rows * urls):
            in_plan = min(
                math.ceil(wanted / fetching.group_count(wanted, settings.fetch.per_host)), fetching.MAX_PLAN_URLS
            )
            packs += round(wanted / in_plan * (int(fetching.chunk_numbers(in_plan)[-1]) + 1))
        in_shard = math.ceil(shard_target(images, settings.publish.shard_samples) * packs / max(1, images))
        return type(self)(
            workers=workers,
            rows=rows,
            pairs=round(self.pairs * rows / self.rows),
            images=images,
            splits=splits,
            batches=batches,
            packs=packs,
            segments=packs + (batches if self.segments > self.packs else 0),
            shards=math.ceil(packs / in_shard),
        )

    @property
    def buckets(self) -> int:
        return routing.bucket_count(self.pairs, self.workers)

    @property
    def pack_images(self) -> int:
        return max(1, round(self.images / max(1, self.packs)))

    @property
    def chunks(self) -> int:
        """The files in which a model's results are cached."""
        return self.packs * math.ceil(self.pack_images / chunk_size(self.pack_images))

    @property
    def model_tasks(self) -> int:
        return self.packs * task_count(self.pack_images, self.images, self.workers)


class Trial(NamedTuple):
    shape: Shape
    usage: Sequence[Usage]

    def used(self, title: str, step: str) -> Counter[str]:
        return sum((at.counts for at in self.usage if (at.stage.title, at.step) == (title, step)), Counter[str]())


type _Unit = Callable[[Shape], float]

# What the tasks and files of a step grow with: by its stage, or by its stage and name. The default is segments.
_UNITS: dict[str | tuple[str, str], _Unit] = {
    "Reading": lambda shape: shape.batches,
    "Fetching": lambda shape: shape.packs,
    ("Fetching", "spread"): lambda shape: shape.batches,
    ("Fetching", "fill in"): lambda shape: shape.batches,
    "Cleaning texts": lambda shape: shape.batches,
    "Finding exact copies": lambda shape: shape.packs,
    ("Finding exact copies", "spread copies"): lambda shape: shape.batches,
    ("Finding exact copies", "one of each"): lambda shape: shape.buckets,
    "Describing images": lambda shape: shape.packs,
    "Recording matches": lambda shape: shape.packs,
    "Indexing images": lambda shape: shape.packs,
    ("Indexing images", "write"): lambda shape: routing.bucket_count(shape.images, 1),
    "Indexing URLs": lambda shape: routing.bucket_count(shape.rows, 1),
    ("Merging copies", "spread pairs"): lambda shape: shape.batches + shape.packs,
    ("Merging copies", "to segments"): lambda shape: shape.buckets,
    ("Publishing", "publish"): lambda shape: shape.shards,
    ("Publishing", "draft or pass on"): lambda shape: shape.shards + shape.packs,
    "Indexing names": lambda shape: shape.shards,
}
_READ_CACHES = ("Scoring", "Matching prompts", "Filtering by class", "Clustering", "Adding read text", "Naming regions")


def _units(at: Usage, settings: CurateSettings) -> dict[str, _Unit]:
    """For each count."""
    title, is_model = at.stage.title, bool(at.stage.hints and at.stage.hints.accelerator)
    units = defaultdict[str, _Unit](
        lambda: _UNITS.get((title, at.step)) or _UNITS.get(title, lambda shape: shape.segments)
    )
    if at.step == "plan":
        return defaultdict(lambda: lambda _: 1)
    if is_model and at.step == "work":
        units["calls"] = lambda shape: shape.segments + shape.model_tasks
        units["files_opened"] = units["files_written"] = lambda shape: shape.chunks
    elif title in _READ_CACHES:
        units["files_opened"] = lambda shape: shape.segments + shape.chunks
    elif (title, at.step) == ("Publishing", "publish"):
        units["files_opened"] = lambda shape: shape.segments + shape.packs + settings.embed.enabled * shape.chunks / 2
    elif title == "Publishing":
        units["files_written"] = lambda shape: shape.packs
    return units


def work_plan(few: Trial, many: Trial, shape: Shape, settings: CurateSettings) -> dict[str, Any]:
    """The trial with `few` rows shows what a task costs by itself."""
    stages = defaultdict[str, Counter[str]](Counter)
    seconds = task_bytes = sent = 0.0
    accelerator_seconds: list[float] = []
    for at in {(at.stage.title, at.step): at for at in many.usage if at.counts}.values():
        used = _scaled(few, many, shape, at, _units(at, settings))
        task_bytes, sent = max(task_bytes, _COPIES * sent / used["tasks"]), used["bytes_shuffled"]
        if sent and routing.needs_relays(used["tasks"], shape.pairs, shape.workers):
            used.update(tasks=shape.buckets, bytes_shuffled=sent)
        if at.stage.title == _SEARCH:
            stages.setdefault(_SEARCH, Counter())
        elif at.stage.title != "Storing the index":
            stages[at.stage.title].update(used)
            seconds += used["seconds"] / min(shape.workers, used["tasks"])
        if requests := at.counts["model_requests"]:
            # The trial's workers shared this machine's accelerators.
            accelerator_seconds.append(used["seconds"] * at.counts["accelerators"] / requests / many.shape.workers)
    if _SEARCH in stages:
        stages[_SEARCH], search_bytes = _searching(many, shape, settings)
        seconds += stages[_SEARCH]["seconds"] / min(shape.workers, shape.packs)
        task_bytes = max(task_bytes, search_bytes)
    tables = _TABLE_BYTES * (shape.splits + shape.segments + shape.shards)
    is_unknown = accelerator_seconds and not any(accelerator_seconds)
    return _stated(sum(stages.values(), Counter[str]())) | {
        "accelerator_hours": None if is_unknown else sum(accelerator_seconds) / 3600,
        "seconds": seconds,
        "driver_bytes": _PROCESS_BYTES + tables,
        "worker_bytes": _PROCESS_BYTES + round(max(task_bytes, tables)),
        "stages": {title: _stated(used) for title, used in stages.items() if used["tasks"] > 1 or used["seconds"] > 1},
    }


def _stated(used: Counter[str]) -> dict[str, Any]:
    return {name: round(used[name]) for name in COUNTS} | {"core_hours": used["seconds"] / 3600}


def _scaled(few: Trial, many: Trial, shape: Shape, at: Usage, units: dict[str, _Unit]) -> Counter[str]:
    little, much = few.used(at.stage.title, at.step), many.used(at.stage.title, at.step)
    used: dict[str, Any] = {
        name: much[name] * units[name](shape) / max(1, units[name](many.shape))
        for name in ("calls", "files_opened", "files_written")
    }
    for name, piece in _PIECES.items():
        # Two equations, for the cost of a row and that of a file or call.
        per_row = much[name] / many.shape.rows
        if (spread := many.shape.rows * little[piece] - few.shape.rows * much[piece]) > 0:
            per_row = min(per_row, max(0, much[name] * little[piece] - little[name] * much[piece]) / spread)
        used[name] = per_row * shape.rows + (much[name] - per_row * many.shape.rows) * used[piece] / max(1, much[piece])
    used["tasks"] = max(1, round(used.pop("calls")))
    return Counter(used)


def _searching(trial: Trial, shape: Shape, settings: CurateSettings) -> tuple[Counter[str], int]:
    """A trial is too small for an index, and for the chance neighbours that a large search has to verify."""
    size, tried = shape.pack_images, max(1, trial.shape.images)
    search = plan_search(shape.images, shape.images, shape.workers, scan=settings.dedup.scan, images_per_segment=size)
    described, verified = trial.used("Describing images", "describe segment"), trial.used(_SEARCH, "verify")
    checks = plan_verification(shape.images, size, described["bytes_read"] / tried, tried, verified["pairs_verified"])
    # Comparing two images takes about as long as describing one.
    each = described["seconds"] / tried
    each = verified["seconds"] / verified["pairs_verified"] if verified["pairs_verified"] > 20 else each
    used: dict[str, Any] = {name: getattr(search, name) for name in COUNTS}
    used["files_opened"] += checks.files_opened
    used["bytes_read"] += checks.bytes_read
    used["bytes_shuffled"] += search.max_candidate_bytes * (1 if search.layout else checks.share_of_most)
    return Counter(used | {"seconds": search.seconds + checks.pairs * each}), search.task_bytes

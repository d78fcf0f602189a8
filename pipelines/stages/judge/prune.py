"""Clusters the samples' embeddings, and drops those that add little to their cluster."""

import json
import math
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import stable_hashes, vector_column, vector_matrix
from pairloom.curation.dataset.embeddings import embedding_cache
from pairloom.curation.dataset.manifest import Reference
from pairloom.curation.dataset.verdicts import turned_away_samples
from pairloom.curation.filters.pruning import Clusters, fit_centroids, group_count, redundant
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.stage import Memo, Stage
from pairloom.pipelines.engine.steps import Block, advance, by_value
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.segments import Segment, live_samples

SAMPLES_PER_CENTROID = 64
_SEGMENTS_FOR_GROUPS = 1024


def pruning(engine: Engine, job: JobContext, reference: Reference | None, images: int) -> list[Stage]:
    """Takes all segments, and gives them back in their order.

    One worker divides a small sample into groups. Then each group's clusters are fitted on a worker of their own.
    """
    if not (reference and job.settings.prune.similarity):
        return []
    listed, groups, clusters = engine.memo(), engine.memo(), engine.memo()
    stage = partial(Stage, total=images, unit="images")
    fit_groups = partial(_draw_for_groups, job, reference), partial(_fit_groups, job, listed)
    fit_clusters = partial(_draw_for_clusters, job, reference, groups), partial(_fit_clusters, job, groups)
    compare = partial(_assign, job, reference, clusters), partial(_compare, job, clusters), partial(_drop, job)
    return [
        stage("Clustering", fit_groups, plan=partial(_plan_groups, job, listed)),
        stage("Clustering", fit_clusters, plan=partial(_plan_clusters, job, listed, groups)),
        stage("Pruning", compare, plan=partial(_plan_comparing, listed, groups, clusters)),
        stage("Pruning", [Segment._make], plan=partial(_with_tables, listed)),
    ]


def _segments(listed: Memo) -> list[Segment]:
    return list(map(Segment._make, listed.read()))


def _cluster_count(job: JobContext, segments: list[Segment]) -> int:
    return math.ceil(sum(segment.images for segment in segments) / job.settings.prune.cluster_size)


def _plan_groups(job: JobContext, listed: Memo, segments: list[Segment]) -> list[tuple[Segment, int]]:
    listed.write(segments)
    if (groups := group_count(_cluster_count(job, segments))) <= 1:
        return []
    filled = sorted(segment for segment in segments if segment.images)
    drawn = filled[:: math.ceil(len(filled) / _SEGMENTS_FOR_GROUPS)]
    every = max(1, sum(segment.images for segment in drawn) // (groups * SAMPLES_PER_CENTROID))
    return [(segment, every) for segment in drawn]


def _plan_clusters(job: JobContext, listed: Memo, groups: Memo, fitted: list[str]) -> list[Segment]:
    segments = _segments(listed)
    every = max(1, min(sum(at.images for at in segments), job.settings.prune.cluster_size) // SAMPLES_PER_CENTROID)
    groups.write({"path": fitted[0] if fitted else None, "every": every, "clusters": _cluster_count(job, segments)})
    return segments


def _plan_comparing(listed: Memo, groups: Memo, clusters: Memo, fitted: list[tuple[int, str]]) -> list[Segment]:
    clusters.write({"groups": groups.read()["path"], "clusters": sorted(fitted)})
    return _segments(listed) if fitted else []


def _with_tables(listed: Memo, pruned: list[tuple[str, str]]) -> list[Segment]:
    tables = dict(pruned)
    return [segment._replace(table=tables.get(segment.name, segment.table)) for segment in _segments(listed)]


def _vectors(job: JobContext, reference: Reference, segment: Segment) -> pa.Table | None:
    keys = live_samples(job.store.read_table(segment.table, ["sample", "verdict"]))["sample"]
    advance(segment.images)
    if not len(keys):
        return None
    vectors = embedding_cache(job.store, reference, segment.name, "image").matrix(keys.to_pylist())
    return pa.table({"sample": keys, "vector": vector_column(vectors)})


def _drawn(vectors: pa.Table, every: int) -> pa.Table:
    drawn = stable_hashes(vectors["sample"]) % every == 0
    drawn[0] = True
    return vectors.filter(drawn)


def _draw_for_groups(job: JobContext, reference: Reference, task: tuple[Segment, int]) -> Iterator[Block]:
    if vectors := _vectors(job, reference, task[0]):
        yield Block("all", "vectors", _drawn(vectors, task[1]))


def _draw_for_clusters(job: JobContext, reference: Reference, groups: Memo, segment: Segment) -> Iterator[Block]:
    if vectors := _vectors(job, reference, segment):
        plan = groups.read()
        drawn = _drawn(vectors, plan["every"])
        nearest = np.zeros(len(drawn), int)
        if plan["path"]:
            nearest = (vector_matrix(drawn["vector"]) @ _centroids(job.store, plan["path"]).T).argmax(1)
        yield from by_value(drawn.append_column("group", pa.array(nearest.astype(np.str_))), "group", "vectors")


def _fit_groups(job: JobContext, listed: Memo, _: str, tables: dict[str, pa.Table]) -> str:
    return _fit(job, tables["vectors"], group_count(_cluster_count(job, _segments(listed))))


def _fit_clusters(job: JobContext, groups: Memo, group: str, tables: dict[str, pa.Table]) -> tuple[int, str]:
    plan, sample = groups.read(), tables["vectors"]
    share = math.ceil(len(sample) * plan["every"] / job.settings.prune.cluster_size)
    return int(group), _fit(job, sample, share if plan["path"] else plan["clusters"])


def _fit(job: JobContext, sample: pa.Table, count: int) -> str:
    centroids = fit_centroids(vector_matrix(sample.sort_by("sample")["vector"]), count)
    return job.stage_table("centroids", pa.table({"vector": vector_column(centroids)}))


def _centroids(store: Store, path: str) -> np.ndarray:
    return vector_matrix(store.read_table(path)["vector"])


@lru_cache(1)
def _clusters(memo: Memo) -> Clusters:
    plan: dict[str, Any] = memo.read()
    numbers, paths = zip(*plan["clusters"], strict=True)
    centroids = [_centroids(memo.store, path) for path in paths]
    return Clusters(
        _centroids(memo.store, plan["groups"])[list(numbers)] if plan["groups"] else centroids[0][:1], centroids
    )


def _assign(job: JobContext, reference: Reference, clusters: Memo, segment: Segment) -> Iterator[Block]:
    if vectors := _vectors(job, reference, segment):
        nearest = [
            f"{group} {number}" for group, number in _clusters(clusters).nearest(vector_matrix(vectors["vector"]))
        ]
        vectors = vectors.append_column("home", pa.repeat(json.dumps([segment.name, segment.table]), len(vectors)))
        yield from by_value(vectors.append_column("cluster", pa.array(nearest)), "cluster", "vectors")


def _compare(job: JobContext, clusters: Memo, cluster: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    members, similarity = tables["vectors"].sort_by("sample"), job.settings.prune.similarity
    assert similarity
    keys, segments = members["sample"].to_pylist(), members["home"].to_pylist()
    group, number = map(int, cluster.split())
    centroid = _clusters(clusters).centroids[group][number]
    rows = [
        {
            "sample": keys[row],
            "home": segments[row],
            "detail": json.dumps({"like": keys[other], "cosine": round(cosine, 3)}),
        }
        for row, other, cosine in redundant(vector_matrix(members["vector"]), centroid, similarity)
    ]
    if rows:
        yield from by_value(pa.Table.from_pylist(rows), "home", "redundant")


def _drop(job: JobContext, segment: str, tables: dict[str, pa.Table]) -> tuple[str, str]:
    name, table = json.loads(segment)
    details = dict(zip(*(tables["redundant"][column].to_pylist() for column in ("sample", "detail")), strict=True))
    return name, job.stage_table(
        "pairs", turned_away_samples(job.store.read_table(table), details, "semantic_duplicate")
    )

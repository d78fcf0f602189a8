"""Clusters the samples' embeddings, and drops those that add little to their cluster."""

import json
import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from pairloom.curation.core.tables import stable_hashes, vector_column, vector_matrix
from pairloom.curation.dataset.embeddings import embedding_cache
from pairloom.curation.dataset.manifest import Reference
from pairloom.curation.dataset.verdicts import turned_away_samples
from pairloom.curation.filters.pruning import fit_centroids, redundant
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import Block, advance, by_value
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.segments import Segment, live_samples

_SAMPLES_PER_CENTROID = 64


def prune(engine: Engine, job: JobContext, segments: list[Segment], reference: Reference | None) -> list[Segment]:
    settings = job.settings.prune
    if not (reference and settings.similarity):
        return segments
    total = sum(segment.images for segment in segments)
    every = max(1, min(total, settings.cluster_size) // _SAMPLES_PER_CENTROID)
    steps = partial(_draw, job, reference, every), partial(_fit, job, math.ceil(total / settings.cluster_size))
    if not (centroids := engine.run("Clustering", segments, *steps, total=total, unit="images")):
        return segments
    by_name = {segment.name: segment for segment in segments}
    more_steps = (
        partial(_assign, job, reference, centroids[0]),
        partial(_compare, job, centroids[0]),
        partial(_drop, job),
    )
    for name, table in engine.run("Pruning", segments, *more_steps, total=total, unit="images"):
        by_name[name] = by_name[name]._replace(table=table)
    return list(by_name.values())


def _vectors(job: JobContext, reference: Reference, segment: Segment) -> pa.Table | None:
    keys = live_samples(job.store.read_table(segment.table, ["sample", "verdict"]))["sample"]
    advance(segment.images)
    if not len(keys):
        return None
    vectors = embedding_cache(job.store, reference, segment.name, "image").matrix(keys.to_pylist())
    return pa.table({"sample": keys, "vector": vector_column(vectors)})


def _draw(job: JobContext, reference: Reference, every: int, segment: Segment) -> Iterator[Block]:
    if vectors := _vectors(job, reference, segment):
        drawn = stable_hashes(vectors["sample"]) % every == 0
        drawn[0] = True
        yield Block("all", "vectors", vectors.filter(drawn))


def _fit(job: JobContext, clusters: int, _: str, tables: dict[str, pa.Table]) -> str:
    centroids = fit_centroids(vector_matrix(tables["vectors"].sort_by("sample")["vector"]), clusters)
    return job.stage_table("centroids", pa.table({"vector": vector_column(centroids)}))


def _assign(job: JobContext, reference: Reference, centroids: str, segment: Segment) -> Iterator[Block]:
    if vectors := _vectors(job, reference, segment):
        nearest = (
            vector_matrix(vectors["vector"]) @ vector_matrix(job.store.read_table(centroids)["vector"]).T
        ).argmax(1)
        vectors = vectors.append_column("home", pa.repeat(json.dumps([segment.name, segment.table]), len(vectors)))
        yield from by_value(vectors.append_column("cluster", pa.array(nearest.astype(np.str_))), "cluster", "vectors")


def _compare(job: JobContext, centroids: str, cluster: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    members, similarity = tables["vectors"].sort_by("sample"), job.settings.prune.similarity
    assert similarity
    keys, segments = members["sample"].to_pylist(), members["home"].to_pylist()
    centroid = vector_matrix(job.store.read_table(centroids)["vector"])[int(cluster)]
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

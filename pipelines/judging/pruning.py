"""Clusters the samples' embeddings, and drops those that add little to their cluster."""

import json
import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from pairloom.curation.dataset.embeddings import embedding_cache
from pairloom.curation.dataset.manifest import Reference
from pairloom.curation.filters.pruning import fit_centroids, redundant
from pairloom.curation.filters.rules import turned_away_samples
from pairloom.curation.tables import stable_hashes, vector_column, vector_matrix
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import Block, advance, by_value
from pairloom.pipelines.job import Home, Job
from pairloom.pipelines.judging.homes import live_samples

_SAMPLES_PER_CENTROID = 64


def prune(engine: Engine, job: Job, homes: list[Home], reference: Reference | None) -> list[Home]:
    settings = job.settings.prune
    if not (reference and settings.similarity):
        return homes
    total = sum(home.images for home in homes)
    every = max(1, min(total, settings.cluster_size) // _SAMPLES_PER_CENTROID)
    steps = partial(_draw, job, reference, every), partial(_fit, job, math.ceil(total / settings.cluster_size))
    if not (centroids := engine.run("Clustering", homes, *steps, total=total, unit="images")):
        return homes
    by_name = {home.name: home for home in homes}
    more_steps = (
        partial(_assign, job, reference, centroids[0]),
        partial(_compare, job, centroids[0]),
        partial(_drop, job),
    )
    for name, table in engine.run("Pruning", homes, *more_steps, total=total, unit="images"):
        by_name[name] = by_name[name]._replace(table=table)
    return list(by_name.values())


def _vectors(job: Job, reference: Reference, home: Home) -> pa.Table | None:
    keys = live_samples(job.store.read_table(home.table, ["sample", "verdict"]))["sample"]
    advance(home.images)
    if not len(keys):
        return None
    vectors = embedding_cache(job.store, reference, home.name, "image").matrix(keys.to_pylist())
    return pa.table({"sample": keys, "vector": vector_column(vectors)})


def _draw(job: Job, reference: Reference, every: int, home: Home) -> Iterator[Block]:
    if vectors := _vectors(job, reference, home):
        drawn = stable_hashes(vectors["sample"]) % every == 0
        drawn[0] = True
        yield Block("all", "vectors", vectors.filter(drawn))


def _fit(job: Job, clusters: int, _: str, tables: dict[str, pa.Table]) -> str:
    centroids = fit_centroids(vector_matrix(tables["vectors"].sort_by("sample")["vector"]), clusters)
    return job.stage_table("centroids", pa.table({"vector": vector_column(centroids)}))


def _assign(job: Job, reference: Reference, centroids: str, home: Home) -> Iterator[Block]:
    if vectors := _vectors(job, reference, home):
        nearest = (
            vector_matrix(vectors["vector"]) @ vector_matrix(job.store.read_table(centroids)["vector"]).T
        ).argmax(1)
        vectors = vectors.append_column("home", pa.repeat(json.dumps([home.name, home.table]), len(vectors)))
        yield from by_value(vectors.append_column("cluster", pa.array(nearest.astype(np.str_))), "cluster", "vectors")


def _compare(job: Job, centroids: str, cluster: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    members, similarity = tables["vectors"].sort_by("sample"), job.settings.prune.similarity
    assert similarity
    keys, homes = members["sample"].to_pylist(), members["home"].to_pylist()
    centroid = vector_matrix(job.store.read_table(centroids)["vector"])[int(cluster)]
    rows = [
        {
            "sample": keys[row],
            "home": homes[row],
            "detail": json.dumps({"like": keys[other], "cosine": round(cosine, 3)}),
        }
        for row, other, cosine in redundant(vector_matrix(members["vector"]), centroid, similarity)
    ]
    if rows:
        yield from by_value(pa.Table.from_pylist(rows), "home", "redundant")


def _drop(job: Job, home: str, tables: dict[str, pa.Table]) -> tuple[str, str]:
    name, table = json.loads(home)
    details = dict(zip(*(tables["redundant"][column].to_pylist() for column in ("sample", "detail")), strict=True))
    return name, job.stage_table(
        "pairs", turned_away_samples(job.store.read_table(table), details, "semantic_duplicate")
    )

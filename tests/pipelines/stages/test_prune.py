from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from pairloom.curation.core.store import Store
from pairloom.curation.dataset.schemas import PAIRS, conformed
from pairloom.curation.settings import CurateSettings
from pairloom.curation.takedown.removals import Takedowns
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.judge import prune
from pairloom.pipelines.stages.segments import Segment
from tests.pipelines.engine.counting import CountingEngine


def test_many_clusters_are_fitted_in_parts_and_twins_still_meet(tmp_path, monkeypatch):
    random, store, count = np.random.default_rng(0), Store(tmp_path), 8000
    vectors = random.normal(size=(count, 32))
    vectors[-500:] = vectors[:500] + random.normal(size=(500, 32)) / 200
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float16)
    cache = SimpleNamespace(matrix=lambda keys: vectors[list(map(int, keys))])
    monkeypatch.setattr(prune, "embedding_cache", lambda *_: cache)
    fitted, fit = [], prune.fit_centroids
    monkeypatch.setattr(prune, "fit_centroids", lambda sample, k: fitted.append((len(sample), k)) or fit(sample, k))
    settings = CurateSettings(embed={"enabled": True}, prune={"similarity": 0.99, "cluster_size": 80})
    job, segments = JobContext(store, settings, Takedowns(store)), []
    for start in range(0, count, 1000):
        keys = [f"{row:05}" for row in range(start, start + 1000)]
        pairs = conformed(pa.table({"sample": keys, "key": keys}), PAIRS)
        segments.append(Segment(str(count - start), job.stage_table("pairs", pairs), 1000, 1000))

    engines = (CountingEngine(store, workers) for workers in (1, 5))
    one, five = (
        list(map(Segment._make, at.chain(segments, *prune.pruning(at, job, "a model", count)))) for at in engines
    )
    assert one == five and [at.name for at in one] == [at.name for at in segments]
    pairs = pa.concat_tables(store.read_table(at.table) for at in one).to_pylist()
    gone = [int(row["key"]) for row in pairs if row["reason"] == "semantic_duplicate"]
    assert len({row % (count - 500) for row in gone} & set(range(500))) == len(gone) > 480
    assert max(rows for rows, _ in fitted) < count / 5
    assert 100 <= sum(k for _, k in fitted[1 : 1 + fitted[0][1]]) <= 110

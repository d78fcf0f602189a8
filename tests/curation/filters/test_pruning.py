import numpy as np
import pytest

from pairloom.curation.filters import pruning


@pytest.mark.parametrize("seed", range(3))
def test_blockwise_pruning_equals_comparing_all_pairs(seed, monkeypatch):
    monkeypatch.setattr(pruning, "_BLOCK", 7)
    vectors = np.random.default_rng(seed).normal(size=(40, 4)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    centroid = vectors.mean(0)
    order = sorted(range(40), key=lambda row: vectors[row] @ centroid)
    expected = [
        row for n, row in enumerate(order) if any(vectors[row] @ vectors[earlier] > 0.9 for earlier in order[:n])
    ]
    found = pruning.redundant(vectors, centroid, 0.9)
    assert expected and [row for row, _, _ in found] == expected
    assert all(vectors[row] @ vectors[other] == pytest.approx(cosine) for row, other, cosine in found)


@pytest.mark.parametrize(("groups", "least"), [(8, 1), (40, 0.97)])
def test_the_nearest_groups_hold_the_nearest_cluster(groups, least):
    random = np.random.default_rng(0)
    middles = random.normal(size=(groups, 32))
    centroids = middles[:, None] + random.normal(size=(groups, 10, 32))
    vectors = centroids.reshape(-1, 32).repeat(3, axis=0) + random.normal(size=(groups * 30, 32))
    middles, centroids = (at / np.linalg.norm(at, axis=-1, keepdims=True) for at in (middles, centroids))
    found = [10 * group + number for group, number in pruning.Clusters(middles, centroids).nearest(vectors)]
    assert np.mean(found == (vectors @ centroids.reshape(-1, 32).T).argmax(axis=1)) >= least

"""Choosing 32,768 pairs of 65,536 from given embeddings, as SigLIP 2 does for B/16.

python -m benchmarks.selection_scale
"""

import json
import resource
import time

import numpy as np
import psutil
import torch

from pairloom.curation.selection.embedded import Embedded
from pairloom.curation.selection.joint import choose
from pairloom.curation.selection.settings import SelectionSettings

OFFERED, CHOSEN, STUDENT_WIDTH, REFERENCE_WIDTH = 65_536, 32_768, 768, 1152


def unit_vectors(rng: np.random.Generator, width: int) -> np.ndarray:
    vectors = rng.standard_normal((OFFERED, width), np.float32)
    vectors /= np.sqrt(np.einsum("bd,bd->b", vectors, vectors))[:, None]
    return vectors


def main() -> None:
    rng = np.random.default_rng(0)
    student, reference = (
        Embedded(unit_vectors(rng, width), unit_vectors(rng, width), 112.0, -16.0)
        for width in (STUDENT_WIDTH, REFERENCE_WIDTH)
    )
    before, started = psutil.Process().memory_info().rss, time.perf_counter()
    groups, quotas = np.zeros(OFFERED, int), np.array([CHOSEN])
    rows, _ = choose([student], [reference], groups, quotas, SelectionSettings(), rng, torch.device("cpu"))
    seconds, peak = time.perf_counter() - started, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps({"distinct": len(set(rows)), "seconds": round(seconds, 1), "extra_mb": (peak - before) >> 20}))


if __name__ == "__main__":
    main()

"""What the report costs at ten million samples, from made-up parts of 10,000 with 100,000 hosts among them.

python -m benchmarks.report
"""

import json
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

import pairloom
from benchmarks.drawn_photos import drawn_photo
from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset.schemas import PAIRS, conformed
from pairloom.curation.dataset.verdicts import settle
from pairloom.curation.report.content import report_of
from pairloom.curation.report.page import render_page
from pairloom.curation.report.summary import combined, summarize

PARTS, DISTINCT_PARTS, PART_SAMPLES, HOSTS = 1000, 10, 10_000, 100_000


def made_up_part(seed: int, pair: pa.Table) -> pa.Table:
    """A fifth more pairs than samples, as copies. All point at one real image, so that thumbnails are drawn."""
    rng = np.random.default_rng(seed)
    samples = np.sort(np.r_[np.arange(PART_SAMPLES), rng.integers(PART_SAMPLES, size=PART_SAMPLES // 5)])
    keys = [f"{seed}-{sample:06}" for sample in samples]
    columns = {
        "sample": keys,
        "key": keys,
        "origin": [f"https://host{host}.example/{n}.jpg" for n, host in enumerate(rng.integers(HOSTS, size=len(keys)))],
        "text": [f"caption {n}" for n in range(len(keys))],
        "score": rng.normal(0.1, 0.05, len(keys)).tolist(),
        "position": list(range(len(keys))),
    }
    return with_columns(conformed(pair.take([0] * len(keys)), PAIRS), **columns)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        drawn_photo(0).save(image := Path(folder, "a.jpg"))
        dataset = pairloom.curate(image, Path(folder, "dataset"))
        pair = dataset.store.read_table(dataset.store.names("staging/pairs")[0])
        parts = [settle(made_up_part(seed, pair)) for seed in range(DISTINCT_PARTS)]
        started = time.perf_counter()
        stored = [json.dumps(summarize(pairs, survivors, len(survivors))) for pairs, survivors in parts]
        per_part, started = (time.perf_counter() - started) / DISTINCT_PARTS, time.perf_counter()
        summary = combined(json.loads(stored[number % DISTINCT_PARTS]) for number in range(PARTS))
        report = dataset.report() | report_of(dataset.store, dataset.manifest, summary, None)
        page = render_page(dataset.store, report)
    results = {
        "samples": report["samples"],
        "seconds_for_each_part_on_a_worker": round(per_part, 3),
        "seconds_on_the_driver": round(time.perf_counter() - started, 1),
        "page_kb": len(page) // 1000,
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000,
    }
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()

"""Which URLs are fetched together, and in what order. The plan depends on nothing but the set of URLs."""

import math

import numpy as np
import pyarrow as pa

from pairloom.curation.core.tables import stable_hashes

# This many URLs of a host stay together, so that they can share its connections and its robots.txt.
RUN_LENGTH = 64
MIN_CHUNK_URLS, MAX_CHUNK_URLS = 32, 2000
# Chunks come in multiples of this, which divides evenly among the usual numbers of workers.
CHUNK_MULTIPLE = 32


def chunk_numbers(count: int) -> np.ndarray:
    """For each place in the order, the chunk that is stored as one pack once all of its URLs have an outcome."""
    chunks = CHUNK_MULTIPLE * math.ceil(count / (CHUNK_MULTIPLE * MAX_CHUNK_URLS))
    return np.arange(count) * min(chunks, math.ceil(count / MIN_CHUNK_URLS)) // max(count, 1)


def in_fetch_order(wanted: pa.Table) -> pa.Table:
    """Spreads each host's runs evenly over the job, so that a big or slow host is worked on from start to end."""
    wanted = wanted.append_column("hash", [stable_hashes(wanted["url"])])
    wanted = wanted.sort_by([(name, "ascending") for name in ("host", "hash", "url")])
    hosts = wanted["host"].combine_chunks().dictionary_encode()
    _, first, host, count = np.unique(
        hosts.indices.to_numpy(), return_index=True, return_inverse=True, return_counts=True
    )
    run = (np.arange(len(wanted)) - first[host]) // RUN_LENGTH
    phase = stable_hashes(pa.chunked_array([hosts.dictionary])) / 2**32
    moment = (run + phase[host]) / np.ceil(count / RUN_LENGTH)[host]
    return wanted.drop_columns("hash").take(np.argsort(moment, kind="stable"))


def share_of(per_host: int, queue: int, queues: int) -> int:
    """The shares of all queues add up to the limit, so it holds without any talk between workers."""
    return per_host // queues + (queue < per_host % queues)

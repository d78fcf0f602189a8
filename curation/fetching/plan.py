"""Which URLs are fetched together, and in what order. Only the number of queues depends on that of workers."""

import math
import zlib

import numpy as np
import pyarrow as pa

from pairloom.curation.core.tables import stable_hashes

# This many URLs of a host stay together, so that they can share its connections and its robots.txt.
RUN_LENGTH = 64
MIN_CHUNK_URLS, MAX_CHUNK_URLS = 32, 2000
# Chunks come in multiples of this, which divides evenly among the usual numbers of workers.
CHUNK_MULTIPLE = 32
# No task holds more URLs than this. A queue ends each plan by waiting for its slowest URL, so plans are long.
MAX_PLAN_URLS = 250_000
# A job with URLs enough can keep this many workers busy, however low `fetch.per_host` is.
MIN_WORKERS = 16


def group_count(urls: int, per_host: int) -> int:
    """Into how many groups a job's hosts are divided. Each group has up to `per_host` queues."""
    # Half full on average, so that only a group with a large host needs several plans.
    for_size = math.ceil(2 * urls / MAX_PLAN_URLS) if urls > MAX_PLAN_URLS else 1
    return max(for_size, min(math.ceil(MIN_WORKERS / per_host), math.ceil(urls / MAX_CHUNK_URLS)))


def group_of(host: str, groups: int) -> int:
    """Most redirects to another host only add or drop `www.`, and these need not wait for another round."""
    return zlib.crc32(host.removeprefix("www.").encode()) % groups


def bucket_count(rows: int) -> int:
    return max(1, math.ceil(rows / MAX_PLAN_URLS))


def plan_of(bucket: int, buckets: int, urls: int) -> str:
    """The plan of its group that takes the `urls` which one bucket has for that group.

    Buckets are filled by the hash of the URL, so each is a sample from which the group's size can be told. A plan's
    name says how many buckets may send to it, so the bound holds even where buckets disagree on the size.
    """
    senders = max(1, MAX_PLAN_URLS // urls)
    if senders >= buckets:
        return "all"
    senders = 1 << senders.bit_length() - 1
    return f"{senders}.{bucket // senders}"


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

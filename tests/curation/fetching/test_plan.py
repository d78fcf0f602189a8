from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pairloom.curation.core.store import Store
from pairloom.curation.fetching import plan
from pairloom.curation.fetching.client import Client
from pairloom.curation.fetching.outcomes import Outcomes
from pairloom.curation.fetching.plan import MAX_CHUNK_URLS, chunk_numbers, in_fetch_order, share_of
from pairloom.curation.fetching.settings import FetchSettings
from pairloom.curation.fetching.urls import host_or_nothing, hosts_of
from pairloom.curation.images.settings import ImageSettings
from tests.curation.fetching.web import Site


def ordered(urls):
    column = pa.chunked_array([urls])
    return in_fetch_order(pa.table({"url": column, "host": hosts_of(column)}))["url"].to_pylist()


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(["http://", "HTTPS://", " http://", "ftp://", ""]), st.text("aB.:@/?#80ü[] %", max_size=12))
def test_the_plan_and_the_client_agree_on_the_host(scheme, rest):
    assert hosts_of(pa.chunked_array([[scheme + rest]]), with_port=True).to_pylist() == [
        host_or_nothing(scheme + rest) or None
    ]


def test_spellings_of_one_host_share_its_limit():
    urls = ["http://bücher.test/a", "https://me@BÜCHER.test.:443/b", "http://xn--bcher-kva.test?c"]
    assert len(hosts_of(pa.chunked_array([urls])).unique()) == 1


def test_the_order_ignores_the_input_order_and_spreads_each_host():
    urls = [f"http://{host}.test/{number}" for host in "abc" for number in range(640)]
    order = ordered(urls)
    assert order == ordered(urls[::-1]) and sorted(order) == sorted(urls)
    assert sum("//c." in url for url in order[:960]) == 320


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(1, 200_000))
def test_chunks_are_even_and_bounded(count):
    sizes = np.bincount(chunk_numbers(count))
    assert sizes.min() >= max(1, sizes.max() - 1) and sizes.max() <= MAX_CHUNK_URLS


def test_shares_add_up_to_the_limit():
    assert [share_of(16, lane, 5) for lane in range(5)] == [4, 3, 3, 3, 3]


def test_a_repeated_task_fetches_nothing_twice_and_a_lost_pack_is_forgotten(tmp_path):
    fetching = FetchSettings(allow_private=True)
    outcomes = Outcomes(Store(tmp_path), fetching, ImageSettings(), ImageSettings())
    options = {"attempt": "one", "advance": lambda _: None}
    with Site() as site:
        first, again = (list(outcomes.fetch([site.urls(5)], Client(fetching, 2), **options)) for _ in range(2))
    assert first == again and site.image_hits().total() == 5
    (file,) = outcomes.unindexed(has_index=False)
    assert len(outcomes.read_settled(file)) == 5
    Store(tmp_path).remove("staging/packs")
    assert len(outcomes.read_settled(file)) == 0


@pytest.mark.parametrize("urls", [300_000, 25_000_000, 1_000_000_000])
@pytest.mark.parametrize("share", [1, 0.3, 0.001])
def test_no_plan_outgrows_the_bound_however_large_a_host_is(urls, share):
    buckets, sizes = plan.bucket_count(urls), Counter()
    sent = np.random.default_rng(0).poisson(urls * share / buckets * 0.98, buckets).clip(1)
    for bucket, count in enumerate(sent.tolist()):
        sizes[plan.plan_of(bucket, buckets, count)] += count
    assert max(sizes.values()) <= plan.MAX_PLAN_URLS
    assert len(sizes) <= 1 + 4 * sent.sum() / plan.MAX_PLAN_URLS


def test_an_ordinary_job_has_one_group_and_a_low_limit_leaves_workers_busy():
    assert plan.group_count(250_000, 16) == plan.group_count(2000, 1) == 1
    assert plan.group_count(100_000, 2) == 8
    assert plan.group_of("www.shop.test", 800) == plan.group_of("shop.test", 800)

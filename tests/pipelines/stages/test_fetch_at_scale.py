"""The fetch stage with its bounds made small, so that a few hundred URLs take the paths of many millions."""

import threading
import uuid
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

import pyarrow as pa
import pytest

from pairloom.curation.core.config import resolve
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import StagedSplit
from pairloom.curation.dataset.schemas import RECORDS
from pairloom.curation.fetching import plan
from pairloom.curation.filters.blocklists import Blocklists
from pairloom.curation.settings import CurateSettings
from pairloom.curation.takedown.removals import Takedowns
from pairloom.pipelines.engine.chain import Chain
from pairloom.pipelines.engine.stage import Memo
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.fetch import fetch
from tests.curation.fetching.conftest import no_proxy_from_outside  # noqa: F401
from tests.curation.fetching.web import Site, redirect, slow_picture, status
from tests.upkeep import files_of

BOUND = 64


class AllAtOnce:
    """An engine that runs all tasks of a step side by side, as a cluster of any size may."""

    scratch = "staging/jobs/test"

    def __init__(self, workers):
        self.workers, self.rounds, self.most_urls, self.store = workers, 0, 0, None

    def memo(self):
        return Memo(self.store, f"{self.scratch}/{uuid.uuid4().hex}")

    def chain(self, results, *stages):
        for stage in stages:
            tasks = list(stage.plan(results)) if stage.plan else results
            results = self.run(tasks, *stage.steps) if tasks else []
        return results

    def run(self, tasks, first, *steps):
        self.rounds += 1
        outputs = [list(first(task)) for task in tasks]
        for step in steps:
            inputs = defaultdict(lambda: defaultdict(list))
            for key, tag, table in (block for blocks in outputs for block in blocks):
                inputs[key][tag].append(table)

            def call(key, step=step, inputs=inputs):
                tables = {tag: pa.concat_tables(pieces) for tag, pieces in inputs[key].items()}
                self.most_urls = max(self.most_urls, len(tables.get("waiting", ())))
                result = step(key, tables)
                return result if isinstance(result, tuple) else list(result)

            with ThreadPoolExecutor(len(inputs)) as pool:
                outputs = list(pool.map(call, sorted(inputs)))
        return outputs


@pytest.fixture(autouse=True)
def small_bounds(monkeypatch):
    for name, value in {"MAX_PLAN_URLS": BOUND, "MAX_CHUNK_URLS": 8, "MIN_CHUNK_URLS": 4, "MIN_WORKERS": 1}.items():
        monkeypatch.setattr(plan, name, value)


def fetched(folder, urls, engine, per_host):
    given = {"fetch.allow_private": True, "fetch.per_host": per_host, "fetch.retries": 0}
    store, settings = Store(folder), resolve(CurateSettings, given)
    job, splits = JobContext(store, settings, Takedowns(store)), []
    for start in range(0, len(urls), 50):
        rows = [{"url": url} for url in urls[start : start + 50]]
        path = job.stage_table("records", pa.Table.from_pylist(rows, RECORDS))
        splits.append(StagedSplit(records=path, rows=len(rows), pairs=len(rows), urls=len(rows)))
    engine.store, chain = store, Chain(engine)
    result = fetch(chain, job, dict(enumerate(splits)), Blocklists.read(settings.filter), {})
    chain.run()
    filled = result.filled().values()
    store.remove(engine.scratch)
    return pa.concat_tables(store.read_table(split.fetched) for split in filled)


def test_a_large_host_has_many_bounded_plans_and_workers_within_its_limit(tmp_path):
    threads = set()
    with Site({"*": slow_picture}) as site, pytest.MonkeyPatch.context() as patch:
        patch.setattr("pairloom.pipelines.stages.fetch.advance", lambda _: threads.add(threading.get_ident()))
        many = fetched(tmp_path / "many", site.urls(200), engine := AllAtOnce(9), per_host=4)
        assert site.most_in_flight <= 4 == len(threads) and set(site.image_hits().values()) == {1}
        assert engine.rounds == 1 and engine.most_urls <= BOUND * 1.25
        assert many == fetched(tmp_path / "one", site.urls(200), AllAtOnce(1), per_host=4)
        assert many["key"].null_count == 0

        site.hits.clear()
        assert fetched(tmp_path / "many", site.urls(210), AllAtOnce(3), per_host=4)[:200] == many
        assert site.image_hits().total() == 10


def onward_to(site, query=""):
    return lambda request: redirect(site.url + request.path.partition("?")[0] + query)(request)


def test_redirects_between_groups_keep_the_limit_and_leave_no_secret(tmp_path, monkeypatch):
    tickets = count()

    def expiring(request):
        (slow_picture if next(tickets) else status(403))(request)

    with ExitStack() as stack:
        cdn = stack.enter_context(Site({"*": slow_picture, "/0.jpg?sig=hunter2": status(502)}))
        cdn.routes["/1.jpg?sig=hunter2"] = expiring
        shop, old_shop, twin = (stack.enter_context(Site({"*": onward_to(cdn, "?sig=hunter2")})) for _ in range(3))
        old_shop.routes["*"] = onward_to(shop)
        twin.routes["/robots.txt"] = redirect(f"{cdn.url}/robots.txt")
        hosts = [site.url.removeprefix("http://") for site in (cdn, shop, old_shop, twin)]
        monkeypatch.setattr(plan, "group_of", lambda host, groups: hosts.index(host) % groups)
        urls = shop.urls(70) + old_shop.urls(80)[70:] + twin.urls(90)[80:] + cdn.urls(100)[90:]

        records = fetched(tmp_path, urls, engine := AllAtOnce(4), per_host=1)
        assert records["failure"].to_pylist() == ["http_502"] + [None] * 99 and engine.rounds == 3
        assert cdn.most_in_flight == 1 and Counter(cdn.image_hits().values()) == {1: 99, 2: 1}
        assert shop.hits["/2.jpg"] == 1, "the second round is to go on from the target"
        assert [url and url[:-16] for url in records["final_url"].to_pylist()[1:91]] == [
            *(f"{url}?sig=redacted-" for url in cdn.urls(90)[1:]),
            None,
        ]
        tables = [Store(tmp_path).read_table(name) for name in files_of(tmp_path) if name.endswith(".parquet")]
        assert not any("hunter2" in str(table.to_pylist()) for table in tables)

        cdn.hits.clear()
        del cdn.routes["/0.jpg?sig=hunter2"]
        assert fetched(tmp_path, urls, AllAtOnce(4), per_host=1)["key"].null_count == 0
        assert cdn.image_hits() == {"/0.jpg?sig=hunter2": 1}


def test_a_small_job_follows_redirects_in_one_round(tmp_path):
    with Site() as cdn, Site({"*": onward_to(cdn)}) as shop:
        records = fetched(tmp_path, shop.urls(20), engine := AllAtOnce(32), per_host=2)
    assert records["final_url"].to_pylist() == cdn.urls(20) and engine.rounds == 1

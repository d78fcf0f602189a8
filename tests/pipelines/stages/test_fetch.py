import os
import signal
import subprocess
import sys
import threading
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import pairloom
from tests import commands
from tests.curation.fetching.conftest import no_proxy_from_outside  # noqa: F401
from tests.curation.fetching.web import SITE_FILES, Site, endless, hang, picture, redirect, slow_picture, status
from tests.curation.sources.making import warc_of, write


def listed(path, urls):
    pq.write_table(pa.table({"url": urls, "caption": ["a wall of coloured noise"] * len(urls)}), path)
    return str(path)


def curate(sources, out, workers=2, **settings):
    defaults = {"fetch.allow_private": True, "fetch.retries": 0, "dedup.near": False}
    dotted = {name.replace("__", "."): value for name, value in settings.items()}
    pairloom.curate(sources, str(out), settings=defaults | dotted, workers=workers)
    return pairloom.open_dataset(str(out))


def fates(dataset):
    return {row["origin"]: row["reason"] or row["verdict"] for row in dataset.ledger().to_pylist()}


def test_each_url_is_fetched_once_and_only_temporary_failures_again(tmp_path):
    routes = {"/0.jpg": status(404), "/1.jpg": status(503), "/2.jpg": b"<html>", "/3.jpg": redirect("/99.jpg")}
    with Site(routes) as site:
        urls = site.urls(60)
        sources = [listed(tmp_path / "a.parquet", urls[:40] + urls[30:40]), listed(tmp_path / "b.parquet", urls[20:50])]
        first = curate(sources, tmp_path / "out")
        assert [fates(first)[url] for url in urls[:4]] == ["http_404", "http_503", "not_an_image", "kept"]
        assert first.ledger()["final_url"].drop_null().to_pylist() == [f"{site.url}/99.jpg"]
        assert len(first.ledger()) == 80 and set(site.image_hits().values()) == {1}

        site.hits.clear()
        assert curate(sources, tmp_path / "out").version == 1
        assert site.image_hits() == {"/1.jpg": 1}

        site.hits.clear()
        del site.routes["/1.jpg"]
        curate([listed(tmp_path / "c.parquet", urls[45:])], tmp_path / "out")
        assert site.image_hits() == {f"/{number}.jpg": 1 for number in range(50, 60)}

        site.hits.clear()
        second = curate([], tmp_path / "out")
        assert site.image_hits() == {"/1.jpg": 1}
    assert second.ledger()["verdict"].to_pylist().count("kept") == 58


def test_the_host_limit_holds_across_workers_and_they_change_no_byte(tmp_path):
    with Site({"*": slow_picture}) as site:
        source = listed(tmp_path / "urls.parquet", site.urls(130))
        three = curate([source], tmp_path / "three", workers=3, fetch__per_host=4)
        assert site.most_in_flight <= 4
        assert site.hits["/robots.txt"] == 3, "one host is to keep every worker busy"
        one = curate([source], tmp_path / "one", workers=1)
    assert one.ledger() == three.ledger()
    assert [Path(shard).read_bytes() for shard in one.shards] == [Path(shard).read_bytes() for shard in three.shards]


def test_the_ledger_and_the_report_say_what_became_of_each_link_of_a_page(tmp_path):
    routes = {
        "/robots.txt": b"User-agent: *\nDisallow: /private/",
        "/7.jpg": endless(b"x", 1),
        "/tagged": status(200, {"X-Robots-Tag": "noai"}, picture(300)),
        **{path: redirect(onward) for path, onward in pairwise(["/hop1", "/hop2", "/hop3", "/301.jpg"])},
        "/loop": redirect("/loop"),
    }
    with Site(routes) as site:
        followed = {
            "../201.jpg": ("/media/201.jpg", "kept"),
            "/202.jpg": ("/202.jpg", "kept"),
            f"//127.0.0.1:{site.server_port}/203.jpg": ("/203.jpg", "kept"),
            "204.jpg": ("/media/today/204.jpg", "kept"),
            "/private/1.jpg": ("/private/1.jpg", "robots_disallowed"),
            "/tagged": ("/tagged", "opted_out"),
            "/hop1": ("/hop1", "kept"),
            "/loop": ("/loop", "too_many_redirects"),
            "/7.jpg": ("/7.jpg", "timeout"),
        }
        links = [*followed, "data:image/gif;base64,R0", "a.svg", "b.svg", *site.urls(200)]
        page = '<base href="/media/today/">' + "".join(f'<img src="{link}">' for link in links)
        source = write(tmp_path / "a.warc.gz", warc_of([(f"{site.url}/news/page.html", {}, page.encode())]))
        dataset = curate([source], tmp_path / "out", workers=1, fetch__timeout=5)
    assert [(path, fates(dataset)[site.url + path]) for path, _ in followed.values()] == list(followed.values())
    assert dataset.ledger()["final_url"].drop_null().to_pylist() == [f"{site.url}/301.jpg"]
    assert not any(path.startswith("/private") for path in site.hits) and len(dataset) == 204
    once = ["robots_disallowed", "opted_out", "too_many_redirects", "timeout", "inline_image"]
    assert dataset.report()["reasons"] == dict.fromkeys(once, 1) | {"vector_image": 2}


def test_an_outage_fails_the_job_and_a_rerun_fetches_the_rest(tmp_path):
    def down(request):
        request.close_connection = True

    with Site({f"/{number}.jpg": down for number in range(10, 20)}) as site:
        source, options = listed(tmp_path / "urls.parquet", site.urls(20)), ["--set=fetch.allow_private=true"]
        failed = commands.run("curate", source, "--out", tmp_path / "out", "--workers=1", *options, expect=1)
        assert "10 of 20 URLs failed for a temporary cause (10 connection_error)" in failed.stderr
        site.hits.clear()
        site.routes = dict.fromkeys(SITE_FILES, status(404))
        dataset = curate([source], tmp_path / "out")
    assert site.image_hits() == {f"/{number}.jpg": 1 for number in range(10, 20)}
    assert dataset.version == 1 and set(fates(dataset).values()) == {"kept"}


def test_refusals_last_until_their_settings_change(tmp_path):
    with Site({"/1.jpg": picture(1) + bytes(50_000)}) as site:
        blocked = f"http://localhost:{site.server_port}/2.jpg"
        site.routes["/moved"] = redirect(blocked)
        urls = [*site.urls(2), blocked, f"{site.url}/moved"]
        source = listed(tmp_path / "urls.parquet", urls)
        for _ in range(2):
            strict = curate([source], tmp_path / "out", fetch__max_bytes=20_000, filter__blocked_hosts="localhost")
        assert [fates(strict)[url] for url in urls] == ["kept", "too_large", "blocked_host", "blocked_host"]
        assert site.image_hits() == {"/0.jpg": 1, "/1.jpg": 1, "/moved": 1}
        loose = curate([source], tmp_path / "out", fetch__max_bytes=90_000, filter__blocked_hosts="")
    assert [fates(loose)[url] for url in urls[:3]] == ["kept"] * 3 and site.hits["/0.jpg"] == 1


def test_a_killed_job_keeps_its_finished_chunks(tmp_path):
    def stall_near_the_end(request):
        (hang if request.server.hits.total() > 280 else type(request).send_picture)(request)

    with Site({"*": stall_near_the_end}) as site:
        source, out = listed(tmp_path / "urls.parquet", site.urls(320)), tmp_path / "out"
        command = [Path(sys.executable).with_name("pairloom"), "curate", source, "--out", out, "--workers=1"]
        settings = ["--set=fetch.allow_private=true", "--set=fetch.per_host=1", "--set=fetch.silence=600"]
        with subprocess.Popen([*command, *settings], start_new_session=True) as job:
            while len(list(out.glob("staging/fetched/*/*"))) < 8:
                assert job.poll() is None
                threading.Event().wait(0.02)
            os.killpg(job.pid, signal.SIGKILL)
        site.hits.clear()
        del site.routes["*"]
        dataset = curate([source], out)
    assert site.image_hits().total() == 320 - 8 * 32
    assert list(fates(dataset).values()) == ["kept"] * 320

import json
import time

import pytest
from yarl import URL

from pairloom.curation.fetching.tdm import PATH, is_reserved, path_rules
from tests.curation.fetching.test_downloader import outcomes, reasons
from tests.curation.fetching.web import Site, hang, redirect, status


def file_of(*rules):
    return json.dumps([{"location": location, "tdm-reservation": value} for location, value in rules]).encode()


@pytest.mark.parametrize(
    ("rules", "reserved", "free"),
    [
        ([("/a/", 1)], ["/a/1.jpg", "/%61/1.jpg"], ["/A/1.jpg", "/b/a/1.jpg", "/a%2F1.jpg"]),
        ([("/a/free/", 0), ("/", "1")], ["/a/1.jpg"], ["/a/free/1.jpg"]),
        ([("/", 1), ("/a/free/", 0)], ["/a/free/1.jpg"], []),
        ([("/*/b/*.jpg$", 1)], ["/a/b/1.jpg.jpg", "/a/b/1.jpg?w=3"], ["/a/b/1.jpg.png", "/b/1.jpg"]),
        ([("/a$", 1), ("/b-%24", 1), ("/café", 1)], ["/a", "/b-$1", "/caf%C3%A9"], ["/ab", "/b-"]),
        ([("/a", 2), (None, 1), ("/" + "*a" * 500 + "b", 1)], [], ["/a", "/x" + "a" * 4000]),
    ],
)
def test_the_first_matching_rule_decides(rules, reserved, free):
    parsed = path_rules(file_of(*rules))
    assert [
        path for path in reserved + free if is_reserved(parsed, URL(f"http://a.test{path}", encoded=True))
    ] == reserved


def test_the_header_overrides_the_file_and_both_count_across_redirects():
    with Site() as elsewhere:
        routes = {
            PATH: b"\xef\xbb\xbf" + file_of(("/kept/", 1)),
            "/kept/1.jpg": b"image",
            "/kept/moved": redirect(f"{elsewhere.url}/1.jpg"),
            "/moved": redirect("/kept/1.jpg"),
            "/tagged": status(200, {"TDM-Reservation": 1}, b"image"),
            "/kept/freed": status(200, {"tdm-reservation": 0}, b"image"),
            "/other": b"image",
        }
        with Site(routes) as site:
            urls = [site.url + path for path in routes if path != PATH]
            assert reasons(urls) == ["opted_out"] * 4 + ["ok"] * 2
            assert set(reasons(urls, opt_outs=False)) == {"ok"} and site.hits[PATH] == 1
            assert outcomes(urls[:1])[0].detail == "tdm-reservation in tdmrep.json"


@pytest.mark.parametrize(
    "answer", [status(403), status(500), hang, redirect(PATH), b"<html>", b"[" * 100_000, b"7"], ids=range(7)
)
def test_a_site_without_a_usable_file_reserves_nothing(answer):
    with Site({PATH: answer}) as site:
        assert reasons(site.urls(3), silence=0.5) == ["ok"] * 3


def test_one_server_error_does_not_hide_the_file():
    def flaky(request):
        request.send(code=500) if request.server.hits[PATH] == 1 else request.send(file_of(("/", 1)))

    with Site({PATH: flaky}) as site:
        assert reasons(site.urls(2)) == ["opted_out"] * 2


def test_an_error_page_that_comes_late_costs_no_connection():
    def late(request):
        request.send(code=404, headers={"Content-Length": 4})
        time.sleep(0.02)
        request.wfile.write(b"gone")

    with Site({PATH: late, "/robots.txt": late}) as site:
        assert reasons(site.urls(2), per_host=1) == ["ok"] * 2
    assert len(site.clients) == 1

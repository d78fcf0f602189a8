import datetime
import gzip
import socket
import ssl
import threading
import time
from email.utils import formatdate
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.fetching import addresses, client, downloader, hosts
from pairloom.curation.fetching.client import Client
from pairloom.curation.fetching.failures import Throttled
from pairloom.curation.fetching.opt_outs import header_opt_out
from pairloom.curation.fetching.robots import MAX_ROBOTS_BYTES
from pairloom.curation.fetching.settings import FetchSettings
from tests.curation.fetching.web import SITE_FILES, Site, endless, hang, picture, redirect, slow_picture, status


def outcomes(urls, **settings):
    settings = FetchSettings(**{"allow_private": True} | settings)
    downloads = downloader.download([urls], Client(settings, settings.per_host))
    results = {result.url: result.outcome for result in downloads}
    return [results[url] for url in urls]


def reasons(urls, **settings):
    return [getattr(outcome, "reason", "ok") for outcome in outcomes(urls, **settings)]


@pytest.fixture
def names(monkeypatch):
    """Names in this list resolve to loopback, and no others at all. Lookups are added to `names.asked`."""

    class Names(list):
        def __init__(self):
            self.asked = []

    def getaddrinfo(host, port, *_, **__):
        known.asked.append(host)
        if host not in known:
            raise socket.gaierror(socket.EAI_NONAME, "unknown name")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    known = Names()
    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return known


def test_connections_names_and_robots_are_reused_within_the_limit(names):
    names.append("photos.test")
    with Site({"*": slow_picture}) as site:
        urls = [url.replace("127.0.0.1", "photos.test") for url in site.urls(40)]
        assert [outcome.body for outcome in outcomes(urls, per_host=3)] == [picture(n) for n in range(40)]
    assert site.most_in_flight == len(site.clients) == 3
    assert site.hits[SITE_FILES[0]] == site.hits[SITE_FILES[1]] == len(names.asked) == 1


def test_redirects_from_many_hosts_share_the_limit_of_their_target():
    with Site({"*": slow_picture}) as target:
        onward = {"*": lambda request: redirect(target.url + request.path)(request)}
        with Site(onward) as first, Site(onward) as second:
            assert set(reasons(first.urls(10) + second.urls(10), per_host=2)) == {"ok"}
    assert target.most_in_flight == 2


def test_a_chain_of_redirects_gives_its_final_url_and_a_loop_a_reason():
    routes = {"/a": redirect("b"), "/b": redirect("/c"), "/c": redirect("/7.jpg"), "/loop": redirect("/loop")}
    with Site(routes) as site:
        chain, loop, direct = outcomes([f"{site.url}/a", f"{site.url}/loop", f"{site.url}/1.jpg"])
    assert chain == (picture(7), f"{site.url}/7.jpg")
    assert (loop.reason, direct.final_url) == ("too_many_redirects", None)


def test_a_dripping_or_silent_url_times_out_alone():
    with Site({"/3.jpg": endless(b"x", 0.05), "/4.jpg": hang}) as site:
        results = outcomes(site.urls(20), timeout=2, silence=1)
    failed = {n: (each.reason, each.detail) for n, each in enumerate(results) if isinstance(each, RowFailure)}
    assert failed == {3: ("timeout", "fetch.timeout is 2 s"), 4: ("timeout", "fetch.silence is 1 s")}


@pytest.mark.parametrize("hanging", ["*", "/robots.txt"])
def test_a_hanging_host_is_given_up_and_holds_up_no_other(hanging):
    with Site({hanging: hang}) as dead, Site() as alive:
        settings = FetchSettings(allow_private=True, silence=1)
        results = list(downloader.download([dead.urls(100), alive.urls(10)], Client(settings, 4)))
    assert [result.chunk for result in results if result.ends_chunk] == [1, 0]
    assert [result.outcome.reason for result in results if result.chunk == 0] == ["timeout"] * 100
    assert dead.hits.total() < 10


def test_a_slow_consumer_causes_no_timeouts_and_holds_downloads_back(monkeypatch):
    monkeypatch.setattr(downloader, "MAX_WAITING_BYTES", 20_000)
    with Site() as site:
        results = downloader.download([site.urls(60)], Client(FetchSettings(allow_private=True, timeout=1), 4))
        first = next(results)
        time.sleep(1.2)
        assert site.hits.total() < 20
        assert sorted(each.outcome.body for each in (first, *results)) == sorted(map(picture, range(60)))


def test_stopping_early_ends_the_network_thread():
    with Site({"/0.jpg": hang}) as site:
        results = downloader.download([site.urls(2)], Client(FetchSettings(allow_private=True), 2))
        assert next(results).url.endswith("/1.jpg")
        results.close()
        assert "fetch" not in [thread.name for thread in threading.enumerate()]


def test_the_size_cap_holds_however_the_body_is_sent(monkeypatch):
    monkeypatch.setattr(client, "LARGE_BODY_BYTES", 1000)
    routes = {
        "/declared": status(200, {"Content-Length": 10**12}),
        "/endless": endless(bytes(50_000), 0),
        "/zipped": status(200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(20_000_000))),
        "/fits": bytes(900_000),
    }
    with Site(routes) as site:
        *refused, fits = outcomes([site.url + path for path in routes], max_bytes=900_000)
    assert [failure.reason for failure in refused] == ["too_large"] * 3 and fits.body == bytes(900_000)


@pytest.mark.slow
def test_a_host_that_limits_its_rate_delivers_everything():
    allowance = {"left": 0, "until": 0.0, "refused": 0}

    def limited(request):
        with request.server.lock:
            if time.monotonic() > allowance["until"]:
                allowance.update(left=20, until=time.monotonic() + 1)
            allowance["left"] -= 1
            allowance["refused"] += (refused := allowance["left"] < 0)
        request.send(code=429, headers={"Retry-After": 1}) if refused else request.send(b"image")

    with Site({"*": limited}) as site:
        assert reasons(site.urls(500)) == ["ok"] * 500
    assert allowance["refused"] < 250


def test_a_long_retry_after_leaves_the_host_for_the_next_run():
    with Site({"*": status(429, {"Retry-After": 3600})}) as site:
        assert reasons(site.urls(50), per_host=1) == ["rate_limited"] * 50
    assert site.image_hits().total() == 1


def test_retry_after_is_read_as_seconds_or_as_a_date():
    assert Throttled(429, "7").seconds == 7
    assert Throttled(429, formatdate(time.time() + 5000, usegmt=True)).seconds == pytest.approx(5000, rel=0.1)
    assert Throttled(429, "soon").seconds is None


def test_only_temporary_failures_are_retried():
    def flaky(request):
        request.send(code=500) if request.server.hits[request.path] == 1 else request.send(b"image")

    def cut(request):
        request.send(b"half", headers={"Content-Length": 8, "Connection": "close"})

    routes = {"/flaky": flaky, "/gone": status(404), "/broken": status(502), "/cut": cut}
    with Site(routes) as site:
        assert reasons([site.url + path for path in routes], retries=1) == [
            "ok",
            "http_404",
            "http_502",
            "connection_error",
        ]
    assert site.image_hits() == {"/flaky": 2, "/gone": 1, "/broken": 2, "/cut": 2}


def test_a_host_that_only_errs_is_left_alone(monkeypatch):
    monkeypatch.setattr(hosts, "PAUSES_UNTIL_DOWN", 2)
    with Site({"*": status(500)}) as site:
        assert reasons(site.urls(500)) == ["http_500"] * 500
    assert site.hits.total() < 200


def test_opt_outs_are_honoured_also_after_a_redirect():
    routes = {
        "/robots.txt": "\ufeffUser-agent: *\r\nDisallow: /private/\r\nDisallow: /*.png$\r\n".encode(),
        "/tagged": status(200, {"X-Robots-Tag": "noai"}, b"image"),
        "/moved": redirect("/private/2.jpg"),
    }
    with Site(routes) as site:
        urls = [site.url + path for path in ("/private/1.jpg", "/moved", "/3.png", "/tagged", "/4.jpg")]
        assert reasons(urls) == ["robots_disallowed"] * 3 + ["opted_out", "ok"]
        assert set(site.image_hits()) == {"/moved", "/tagged", "/4.jpg"}
        assert set(reasons(urls, opt_outs=False)) == {"ok"}


@pytest.mark.parametrize(
    ("robots", "reason"),
    [
        (status(403), "ok"),
        (redirect("/robots.txt"), "ok"),
        (picture(0), "ok"),
        (b"User-agent: other\nDisallow: /", "ok"),
        (b"User-agent: PairLoom\nDisallow: /", "robots_disallowed"),
        (b"User-agent: *\nDisallow: http://[\nDisallow: //[x\nCrawl-delay: x\nDisallow: /0", "robots_disallowed"),
        (status(500), "robots_unavailable"),
        (b"User-agent: pairloom/0.1\nDisallow: /", "robots_disallowed"),
        (b"User-agent: pair\nAllow: /\n\nUser-agent: *\nDisallow: /", "robots_disallowed"),
        (b"User-agent: *\n#".ljust(MAX_ROBOTS_BYTES - len("\nDisallow: /")) + b"\nDisallow: /private", "ok"),
    ],
    ids=range(10),
)
def test_odd_robots_files(robots, reason):
    with Site({"/robots.txt": robots}) as site:
        assert reasons(site.urls(1), retries=0) == [reason]


@pytest.mark.parametrize(
    ("header", "directive"),
    [
        ("NoImageAI", "noimageai"),
        ("nofollow, noindex", "noindex"),
        ("noimageindex", "noimageindex"),
        ("NONE", "none"),
        ("max-image-preview: none", None),
        ("otherbot: nofollow, noindex", None),
        ("otherbot: noindex, pairloom: noai", "noai"),
        ("unavailable_after: Friday, 25 Jun 2030 15:00:00 GMT, noai", "noai"),
    ],
)
def test_robots_header(header, directive):
    assert header_opt_out([header], "pairloom") == directive


def test_loopback_is_refused_in_every_spelling(names):
    names.append("inside.test")
    with Site() as site:
        spellings = ["127.0.0.1", "127.1", "2130706433", "0x7f.1", "[::1]", "[::ffff:127.0.0.1]", "inside.test"]
        urls = [f"http://{host}:{site.server_port}/1.jpg" for host in spellings]
        assert reasons(urls, allow_private=False) == ["private_address"] * len(urls)
    assert not site.hits


def test_a_redirect_to_a_private_address_is_refused(names, monkeypatch):
    names.extend(["outside.test", "inside.test"])
    resolve = addresses.Resolver.resolve

    async def outside_is_public(self, host, *args, **options):
        return await resolve(addresses.Resolver(host == "outside.test"), host, *args, **options)

    monkeypatch.setattr(addresses.Resolver, "resolve", outside_is_public)
    with Site() as inside:
        targets = {"/literal": inside.url, "/named": f"http://inside.test:{inside.server_port}"}
        with Site({path: redirect(f"{target}/1.jpg") for path, target in targets.items()}) as outside:
            urls = [f"http://outside.test:{outside.server_port}{path}" for path in (*targets, "/1.jpg")]
            assert reasons(urls, allow_private=False) == ["private_address", "private_address", "ok"]
    assert not inside.hits


def test_which_addresses_are_public():
    private = "10.1.2.3 192.168.0.1 169.254.1.1 100.64.0.1 0.0.0.0 224.0.0.1 fe80::1 fd00::1 ::10.0.0.1 2002:a00:1::"
    assert not any(addresses.is_public(ip_address(text)) for text in [*private.split(), "64:ff9b::10.0.0.1"])
    assert all(addresses.is_public(ip_address(text)) for text in ("11.0.0.1", "2a00::1", "64:ff9b::11.0.0.1"))


def test_no_url_reads_a_local_file(tmp_path, names):
    (path := tmp_path / "secret.jpg").write_bytes(picture(0))
    with Site({"/out": redirect(path.as_uri())}) as site:
        urls = [path.as_uri(), str(path), f"{site.url}/out", "", "http://", "http://[", "http://a.test:99999/"]
        assert reasons(urls) == ["invalid_url"] * len(urls)


@pytest.mark.parametrize("answer", [b"", b"\x00\xff nonsense", b"HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n"])
def test_an_answer_that_is_not_http_fails_its_url_alone(answer):
    def garbled(request):
        request.wfile.write(answer)
        request.close_connection = True

    with Site({"/0.jpg": garbled}) as site:
        assert reasons(site.urls(2), retries=0) == ["connection_error", "ok"]


def test_a_redirect_in_another_encoding_gives_a_storable_url():
    with Site({"/0.jpg": redirect("/caf\xe9/5.jpg")}) as site:
        (outcome,) = outcomes(site.urls(1))
    assert outcome.body == picture(5) and outcome.final_url == f"{site.url}/caf%E9/5.jpg"


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("/w_1%2Ch%3a2%7E/a%2Fb%28%25%29?u=http%3A%2F%2Fb&sig=a%2Bb%3D", None),
        ("/x/../100% café.jpg#top", "/100%25%20caf%C3%A9.jpg"),
    ],
)
def test_escapes_are_sent_as_written_because_signatures_cover_them(written, sent):
    with Site({"*": b"image", "/moved": redirect(written.encode().decode("latin-1"))}) as site:
        assert reasons([site.url + written, f"{site.url}/moved"]) == ["ok", "ok"]
    assert site.image_hits() == {sent or written: 2, "/moved": 1}


def test_long_and_many_headers_are_accepted():
    headers = {"Content-Security-Policy": "a" * 30_000} | {f"X-{number}": "a" for number in range(200)}
    with Site({"*": status(200, headers, b"image")}) as site:
        assert reasons(site.urls(1), retries=0) == ["ok"]


def test_a_dead_name_or_port_is_a_temporary_failure(names):
    with Site() as site:
        pass
    assert reasons(["http://gone.test/1.jpg", *site.urls(1)], retries=0) == ["dns_error", "connection_error"]


def test_the_proxy_comes_from_the_environment_and_is_no_way_inside(names, monkeypatch):
    names.append("inside.test")
    files = {f"http://far.test{path}": status(404) for path in SITE_FILES}
    with Site(files) as proxy, Site() as near:
        monkeypatch.setenv("http_proxy", proxy.url)
        urls = ["http://far.test/1.jpg", "http://inside.test/1.jpg", *near.urls(1)]
        assert reasons(urls, allow_private=False) == ["ok", "private_address", "private_address"]
        assert names.asked.count("far.test") == 1
        monkeypatch.setenv("http_proxy", proxy.url.replace("http", "socks5"))
        assert reasons(near.urls(1), retries=0) == ["proxy_error"]
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert reasons(near.urls(1)) == ["ok"]
    assert set(proxy.hits) == {*files, "http://far.test/1.jpg"}


def test_https_needs_a_trusted_certificate(tmp_path, monkeypatch):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    years = datetime.datetime(2020, 1, 1), datetime.datetime(2120, 1, 1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, *years)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (path := tmp_path / "site.pem").write_bytes(certificate.public_bytes(pem) + private)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(path)
    with Site(tls=tls) as site:
        assert reasons(site.urls(1), retries=0) == ["tls_error"]
        monkeypatch.setenv("SSL_CERT_FILE", str(path))
        assert reasons(site.urls(1)) == ["ok"]

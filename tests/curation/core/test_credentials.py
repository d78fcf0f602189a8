import base64
import os
import random
import re
from html import escape
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import pairloom
from pairloom.curation.core.credentials import SECRET_HINT, masked, url_spellings, without_password
from pairloom.curation.core.locations import file_system_of
from tests import commands
from tests.curation.fetching.conftest import no_proxy_from_outside  # noqa: F401
from tests.curation.fetching.web import Site, picture, status
from tests.upkeep import files_of


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("https://me:p@ss@host/a.csv", "https://host/a.csv"),
        ("https://token@host:8443/a.csv", "https://host:8443/a.csv"),
        ("cannot use s3://KEY:ab/c+d@bucket/x: no", "cannot use s3://bucket/x: no"),
        ("https://h/a?X-Amz-Date=1&X-Amz-Signature=f&v=2", "https://h/a?v=2"),
        ("url='https://h/a?v=2&sig=f&w=3&token=g'", "url='https://h/a?v=2&w=3'"),
        *((url, url) for url in ("http://h:80/a@2x.png", "http://[::1]:80/a@b", "abfs://c@account/x", "/a?key=1")),
    ],
)
def test_only_the_secrets_go(given, expected):
    assert masked(given) == expected


def jwt(secret):
    return f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{secret}"


NAMES = """key KEY jwt hmac session session_id PHPSESSID auth_token authToken client_secret subscription-key rlkey
auth[token] sign q-signature auth_key userKey"""
SECRET_URLS = [
    "https://a.blob.test/c/1.jpg?sv=2022-11-02&sp=r&sig={}%2Bb%3D&w=3",
    "https://d.test/1.jpg?Expires=1&Policy={}&Key-Pair-Id=K2&w=3",
    "https://a.test/1.jpg?hdnts=exp=1~acl=/*~hmac={}&w=3",
    "https://a.test/1.jpg?__token__=exp=1~hmac={}&w=3",
    "https://a.test/exp=1~hmac={}&w=3",
    "https://a.test/bcdn_token={}&w=3/1.jpg",
    "https://f.test/o/a%2F1.jpg?alt=media&token={}&w=3",
    "https://a.test/1.jpg;jsessionid={}&w=3",
    "https://a.test/1.jpg#access_token={}&w=3",
    "https://a.test/api?code=00000000000000000000000000{}&w=3",
    f"https://a.test/1.jpg?t={jwt('{}')}&w=3",
    f"https://a.test/{jwt('{}')}/1.jpg?w=3",
    "cdn.test/1.jpg?key={}&w=3",
    *(f"https://a.test/1.jpg?v=2&{name}={{}}&w=3" for name in NAMES.split()),
]
WRAPPINGS = [
    str,
    escape,
    lambda url: escape(escape(url)),
    lambda url: escape(url).replace("=", "&#x3D;"),
    lambda url: url.replace("&", "\\u0026"),
    lambda url: f"https://proxy.test/?url={quote(url, safe='')}&h=1",
    lambda url: f"https://proxy.test/{quote(quote(url, safe=''), safe='')}",
    lambda url: f"A wall, from <a href='{url}'>here</a>",
]


@pytest.mark.parametrize("wrapped", WRAPPINGS, ids=range(len(WRAPPINGS)))
def test_a_secret_is_not_published_and_still_tells_urls_apart(wrapped):
    for url in SECRET_URLS:
        one, other = (without_password(wrapped(url.format(secret))) for secret in ("hunter2", "hunter3"))
        assert "hunter" not in one and one != other and without_password(one) == one, url
        assert re.search(r"w(=|%(25)?3D|&#x3D;)3", one), one
        assert "hunter" not in masked(f"https://a.test/ gave {wrapped(url.format('hunter2'))}")


def test_signatures_and_passwords_go_also_from_inside_another_url():
    signed = "https://me:hunter2@a.test/1.jpg?X-Amz-Date=1&X-Amz-Signature=hunter2&w=3"
    assert without_password(signed) == "https://a.test/1.jpg?w=3"
    assert not any("hunter" in without_password(wrapped(signed)) for wrapped in WRAPPINGS)


@pytest.mark.parametrize(
    "text",
    [
        "https://a.test/1.jpg?monkey=1&keyword=a&design=2&author=me&code=AB12&aki_policy=large&ig_cache_key=1",
        "https://a.test/eyJidWNrZXQiOiJhIn0.thumb.jpg",
        "s3://bucket/session=2/key=3/part.parquet#12",
        "size=M;key=C",
        "https://proxy.test/?url=https%3A%2F%2Fa.test%2Flogo%402x.png",
    ],
)
def test_what_is_no_secret_stays(text):
    assert without_password(text) == masked(text) == text


def test_every_stored_spelling_of_a_url_is_known():
    url = "https://me:pw@h/i?key=1&Signature=f"
    assert url_spellings(url) == {url, "https://h/i?key=1", "https://h/i?key=redacted-6b86b273ff34fce1"}


def test_the_published_form_is_final_and_the_hint_misses_nothing():
    pieces = "https:// a.test/ ? & &amp; # ; / = %3D %26 %3F %253D %2526 @ %40 %3A%2F%2F key userKey Signature x 1"
    pieces, draw = [*pieces.split(), " ", "&token=", "?sig=", jwt("s")], random.Random(0)
    texts = ["".join(draw.choices(pieces, k=draw.randint(2, 10))) for _ in range(20_000)]
    hinted = pc.match_substring_regex(pa.array(texts), SECRET_HINT, ignore_case=True).to_pylist()
    for text, is_hinted in zip(texts, hinted, strict=True):
        published = without_password(text)
        assert (is_hinted or published == text) and without_password(published) == published, text


def test_a_source_is_read_with_its_secrets_and_stored_without(tmp_path):
    def guarded(body):
        def route(request):
            allowed = request.headers["Authorization"] == f"Basic {base64.b64encode(b'me:hunter2').decode()}"
            request.send(body) if allowed else status(401)(request)

        return route

    with Site({"/1.jpg": guarded(picture(1)), "/2.jpg": guarded(picture(2)), "*": status(404)}) as site:
        whole, out = site.url.replace("://", "://me:hunter2@"), tmp_path / "out"
        table = f"image,text\n{whole}/1.jpg,A wall\n2.jpg,Another wall\n{whole}/3.jpg?Signature=hunter2,Gone\n"
        site.routes["/list.csv?token=hunter2"] = guarded(table.encode())
        options = ["--out", out, "--workers=1", "--set=fetch.allow_private=true", "--set=dedup.near=false"]
        done = commands.run("curate", f"{whole}/list.csv?token=hunter2", *options)
        with pytest.raises(pairloom.PairloomError, match=f"{site.url}/missing.csv does not exist"):
            pairloom.curate(f"{whole}/missing.csv?token=hunter2", out)
    dataset = pairloom.open_dataset(out)
    assert dataset.ledger()["reason"].to_pylist() == [None, "http_401", "http_404"]
    assert [source.location for source in dataset.manifest.sources] == [f"{site.url}/list.csv"]
    published = [content for name, content in files_of(out).items() if not name.startswith("staging/")]
    assert "hunter2" not in done.stdout + done.stderr + str(dataset.ledger().to_pylist()) + str(published)


def test_a_secret_that_would_have_to_be_stored_is_refused_and_not_repeated(tmp_path):
    secret = "s3://KEY:hunter2@bucket/x"
    for out, settings in [(secret, {}), (tmp_path / "out", {"balance.concepts": secret})]:
        with pytest.raises(pairloom.UsageError, match=r"credentials go in|cannot hold a password") as refusal:
            pairloom.curate(tmp_path, out, settings=settings)
        assert "hunter2" not in str(refusal.value)


def test_cloud_libraries_are_kept_from_the_metadata_service_unless_asked(monkeypatch):
    monkeypatch.setattr(os, "environ", {"NO_GCE_CHECK": "false"})
    file_system_of("memory://any")
    assert os.environ == {"NO_GCE_CHECK": "false", "AWS_EC2_METADATA_DISABLED": "true"}

import gzip
import json
import random

import pyarrow as pa
import pytest

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.sources import markup, warc
from tests.curation.sources.making import (
    PAGE,
    notes_of,
    pairs_of,
    picture,
    records_of,
    splits_of,
    summary_of,
    warc_of,
    wat_of,
    write,
)


def crawled(tmp_path, html, encoding="utf-8", **headers):
    headers = {"Content-Type": f"text/html; charset={encoding}"} | headers
    return write(tmp_path / "a.warc.gz", warc_of([(PAGE, headers, html.encode(encoding))]))


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ('<img src="../a.jpg">', "http://a.test/news/a.jpg"),
        ('<img src=" /b.jpg?x=1&amp;y=2#top ">', "http://a.test/b.jpg?x=1&y=2"),
        ('<img src="//cdn.test/c.jpg">', "http://cdn.test/c.jpg"),
        ('<base href="/media/"><img src="d.jpg">', "http://a.test/media/d.jpg"),
        ('<img src="data:image/gif;base64,R0" data-src="/lazy.jpg" width=1 height=1>', "http://a.test/lazy.jpg"),
        ('<img src="/s.jpg" srcset="/m.jpg 600w, /w_9,h_9/l.jpg 1200w,/s.jpg 90w">', "http://a.test/w_9,h_9/l.jpg"),
        ('<img srcset="/one.jpg, /two.jpg 2x">', "http://a.test/two.jpg"),
        ('<picture><!-- wide --> <source srcset="/p.webp"><img></picture>', "http://a.test/p.webp"),
        ('<img data-src="/a.jpg"><noscript><img src="/a.jpg"></noscript>', "http://a.test/a.jpg"),
        ("<img>", "no_image"),
        ('<img src="data:image/png;base64,AAAA">', "inline_image"),
        ('<img src="file:///etc/a.png">', "unsupported_scheme"),
        ('<base href="file:///etc/"><img src="a.png">', "unsupported_scheme"),
        ('<img src="/logo.svg?v=2">', "vector_image"),
        ('<img src="/t.gif" width="1" height="1">', "tracking_pixel"),
        ('<meta name="Robots" content="index, noimageai"><img src="/a.jpg">', "opted_out"),
        ('<meta name=robots content=index><meta name=robots content=noai><img src="/a.jpg">', "opted_out"),
        ('<meta name=robots content="noindex, noimageindex"><img src="/a.jpg">', "opted_out"),
        ('<meta name=robots content="noindex,NONE"><img src="/a.jpg">', "opted_out"),
        ('<meta name="TDM-Reservation" content="1"><img src="/a.jpg">', "opted_out"),
        ('<meta name="tdm-reservation" content="0"><img src="/a.jpg">', "http://a.test/a.jpg"),
        ('<meta name=robots content="noindex, max-image-preview: none"><img src="/a.jpg">', "http://a.test/a.jpg"),
    ],
)
def test_each_link_is_resolved_or_skipped_with_a_reason(tmp_path, html, expected):
    assert pairs_of(crawled(tmp_path, html)) == [(expected,)]


def test_alt_title_and_figcaption_in_the_encoding_of_the_response(tmp_path):
    html = """<html lang="ru-RU"><figure><a><img src="/a.jpg" alt="Кот" title="Рыжий кот"></a>
        <figcaption><b>К</b>от спит<br>дома<script>x()</script></figcaption></figure><img src=/b.jpg alt=a title=a>"""
    first, second = records_of(crawled(tmp_path, html, "koi8-r"))
    assert [(caption.kind, caption.text) for caption in first.captions] == [
        ("alt", "Кот"),
        ("title", "Рыжий кот"),
        ("figcaption", "Кот спит дома"),
    ]
    assert (first.page_lang, json.loads(first.extra)) == ("ru-RU", {"page_url": PAGE})
    assert (second.source, len(second.captions)) == (f"{tmp_path}/a.warc.gz#1/img2", 1)


def test_a_saved_page_never_reads_the_files_beside_it(tmp_path):
    image = write(tmp_path / "a.jpg", picture())
    html = f'<meta charset="gb2312"><img src="a.jpg" alt="红色自行车"><img src="{image}"><img src="//cdn.test/c.jpg">'
    assert pairs_of(write(tmp_path / "page.html", html.encode("gb2312"))) == [
        ("relative_link", "红色自行车"),
        ("relative_link",),
        ("https://cdn.test/c.jpg",),
    ]


@pytest.mark.parametrize("claim", [f'<link rel="canonical" href="{PAGE}">', f"<!-- saved from url=(0034){PAGE} -->"])
def test_a_saved_page_may_say_where_it_came_from(tmp_path, claim):
    write(tmp_path / "page.htm", claim + '<img src="a.jpg">')
    assert pairs_of(tmp_path) == [("http://a.test/news/today/a.jpg",)]


def test_a_page_past_a_limit_is_one_failed_row(tmp_path):
    assert pairs_of(write(tmp_path / "a.html", b" " * (markup.MAX_PAGE_BYTES + 1))) == [("page_too_large",)]
    assert pairs_of(write(tmp_path / "a.html", b"<div>" * 1_000_000)) == [("page_too_large",)]


def test_stored_images_and_zipped_bodies_are_used(tmp_path):
    page = gzip.compress(b'<img src="/a.jpg" alt="stored"><img src="/b.jpg" alt="linked">')
    responses = [
        ("http://a.test/a.jpg", {"Content-Type": "image/jpeg"}, picture()),
        (PAGE, {"Content-Type": "text/html", "Content-Encoding": "gzip"}, page),
    ]
    path = write(tmp_path / "a.warc", warc_of(responses, zipped=False))
    assert pairs_of(path) == [("http://a.test/b.jpg", "linked"), (picture(), "stored")]


@pytest.mark.parametrize(("encoding", "codec"), [("br", "brotli"), ("zstd", "zstd"), ("X-Gzip", "gzip")])
def test_a_packed_body_is_read_in_chunks_too(tmp_path, encoding, codec):
    # With words before it that it repeats, or the tag would stand in the packed body as it is.
    body = pa.compress(b'img src="/a.jpg"> ' * 9 + b'<img src="/a.jpg">', codec, asbytes=True)
    chunked = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (body[:5], body[5:], b""))
    headers = {"Content-Encoding": encoding}
    responses = [(PAGE, headers, body), (PAGE, headers | {"Transfer-Encoding": "Chunked"}, chunked)]
    assert pairs_of(write(tmp_path / "a.warc.gz", warc_of(responses))) == [("http://a.test/a.jpg",)] * 2


def test_a_body_that_cannot_be_unpacked_and_each_opt_out_header_are_in_the_ledger(tmp_path):
    page = b'<img src="/a.jpg">'
    responses = [
        (PAGE, {"Content-Encoding": "br"}, page),
        (PAGE, {"X-Robots-Tag": "noai", "x-robots-tag": "all"}, page),
    ]
    assert pairs_of(write(tmp_path / "a.warc.gz", warc_of(responses))) == [("corrupt_body",), ("opted_out",)]


@pytest.mark.parametrize(
    "header", [{"TDM-Reservation": "1"}, {"X-Robots-Tag": "none"}, {"X-Robots-Tag": "noimageindex"}]
)
def test_an_opt_out_header_holds_for_a_page_a_stored_image_and_a_summary(tmp_path, header):
    page = b'<img src="/a.jpg">'
    stored = [(PAGE, {}, page), ("http://a.test/a.jpg", {"Content-Type": "image/jpeg"} | header, picture())]
    summary = wat_of([summary_of([{"path": "IMG@/src", "url": "/a.jpg", "alt": "a"}], headers=header)])
    for content in (warc_of([(PAGE, header, page)]), warc_of(stored), summary):
        assert [pair[0] for pair in pairs_of(write(tmp_path / "a.warc.gz", content))] == ["opted_out"]


@pytest.mark.parametrize("name", ["a.warc.wat", "a.warc.wat.gz"])
def test_a_wat_file_gives_the_image_links_that_have_a_text(tmp_path, name):
    links = [
        {"path": "A@/href", "url": "/other.html", "text": "a link"},
        {"path": "IMG@/src", "url": "../a.jpg?w=1&amp;h=2", "alt": "Rathaus"},
        {"path": "IMG@/src", "url": "/bare.jpg"},
    ]
    summaries = [
        b'{"Envelope": {"WARC-Header-Metadata": {"WARC-Type": "request"}}}',
        summary_of(links, {"Metas": [{"name": "HTML@/lang", "content": "de"}]}),
        summary_of(links[:2], {"Base": "//cdn.test/x/y/"}),
        summary_of(links[:2], {"Metas": [{"name": "robots", "content": "noai"}]}),
        summary_of(links, status="404"),
        summary_of(links)[:-9],
    ]
    path = write(tmp_path / name, wat_of(summaries, name.endswith(".gz")))
    links = ["http://a.test/news/a.jpg?w=1&h=2", "http://cdn.test/x/a.jpg?w=1&h=2", "opted_out"]
    assert pairs_of(path) == pairs_of(tmp_path) == [*((link, "Rathaus") for link in links), ("malformed_row",)]
    assert records_of(path)[0].page_lang == "de"
    assert notes_of(path) == {"links_without_text": {"links": 1}}


def test_a_gzip_stream_cut_inside_a_long_page_is_named(tmp_path):
    content = warc_of([(PAGE, {}, b"<img src=a>"), (PAGE, {}, random.Random(0).randbytes(500_000))])
    with pytest.raises(PairloomError, match=r"a\.warc\.gz is cut short"):
        records_of(write(tmp_path / "a.warc.gz", content[:300_000]))


def test_the_shares_of_a_warc_file_cover_each_page_once(tmp_path, monkeypatch):
    monkeypatch.setattr(warc, "archive_shares", lambda size: 3)
    responses = [(PAGE, {"Content-Type": "text/html"}, b'<img src="/%d">' % n) for n in range(10)]
    path = write(tmp_path / "a.warc.gz", warc_of(responses))
    assert len(splits_of(path)) == 3
    assert sorted(pairs_of(path)) == [(f"http://a.test/{n}",) for n in range(10)]


@pytest.mark.parametrize("zipped", [True, False])
def test_a_warc_file_cut_anywhere_in_a_record_fails_the_job(tmp_path, zipped):
    whole, last = (warc_of([(PAGE, {"Content-Type": "text/html"}, b'<img src="/a">')], zipped=zipped) for _ in "ab")
    # The four bytes that close a record are not data.
    for length in range(2, len(last) - 4):
        with pytest.raises(PairloomError, match="damaged"):
            records_of(write(tmp_path / "a.warc", whole + last[:length]))

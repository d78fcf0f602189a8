"""Whatever is done to an input, there is a message or a reason and never a traceback, and no other row is lost.

PAIRLOOM_FUZZ=100 makes a hundred times as many rounds.
"""

import gzip
import io
import json
import os
import random
import tarfile
import zipfile
from contextlib import suppress
from functools import cache
from urllib.parse import urljoin

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from selectolax.lexbor import LexborHTMLParser

from pairloom.curation.core.errors import PairloomError, RowFailure, UsageError
from pairloom.curation.dataset.schemas import RECORDS
from pairloom.curation.fetching.robots import parsed_rules
from pairloom.curation.fetching.urls import host_of, web_url
from pairloom.curation.filters.blocklists import Blocklists
from pairloom.curation.filters.settings import FilterSettings
from pairloom.curation.images.decode import decode
from pairloom.curation.images.prepare import prepare
from pairloom.curation.images.settings import ImageSettings
from pairloom.curation.sources.markup import page_records
from pairloom.curation.text.cleaning import clean
from pairloom.curation.text.settings import TextSettings
from tests.curation.damaging import any_object, any_value, damaged
from tests.curation.sources.making import (
    json_lines,
    outcome,
    picture,
    records_of,
    stamps_of,
    summary_of,
    tar_of,
    texts,
    warc_of,
    wat_of,
    write,
)

PAIRS = [(f"http://a.test/{n}.jpg", f"boat number {n}") for n in range(12)]
ROWS = [{"url": url, "text": text} for url, text in PAIRS]
HTML = {"Content-Type": "text/html"}


def rounds(count):
    for seed in range(count * int(os.environ.get("PAIRLOOM_FUZZ", 1))):
        rounds.seed = seed
        yield random.Random(seed)


@pytest.fixture(autouse=True)
def last_seed_is_shown():
    yield
    print("last seed:", rounds.seed)


def read(path):
    """The records, all of which can be stamped, stored and cleaned; None if the file was refused with a message."""
    try:
        stamps_of(path)
        records = records_of(path)
    except PairloomError:
        return None
    for record in records:
        pa.array([getattr(record, name, None) for name in RECORDS.names[:7]], pa.string())
        pa.array(record.captions, RECORDS.field("captions").type.value_type)
        pa.array([record.failure and record.failure.detail], pa.string())
        assert isinstance(json.loads(record.extra or "{}"), dict)
        for caption in record.captions:
            clean(caption, record.page_lang, TextSettings())
    return records


def pairs(records):
    return [(outcome(record), *texts(record)) for record in records]


LINE_FORMATS = {
    "a.csv": ("url,text\n", "{},{}"),
    "quoted.csv": ('"text";"url"\n', '"{1}";"{0}"'),
    "a.tsv": ("", "{1}\t{0}"),
    "a.jsonl": ("", '{{"url": "{}", "text": "{}"}}'),
}


@pytest.mark.parametrize("name", LINE_FORMATS)
def test_a_damaged_line_costs_no_other_and_is_in_the_ledger(tmp_path, name):
    header, form = LINE_FORMATS[name]
    for rng in rounds(60):
        lines, victim = [form.format(*pair).encode() for pair in PAIRS], rng.randrange(1, len(PAIRS))
        lines[victim] = damaged(lines[victim], rng)
        found = pairs(read(write(tmp_path / name, header.encode() + b"\n".join(lines))))
        after = len(PAIRS) - victim - 1
        assert (found[:victim], found[len(found) - after :]) == (PAIRS[:victim], PAIRS[victim + 1 :]), lines[victim]
        assert len(found) >= len(PAIRS) or not any(map(str.isalnum, lines[victim].decode("ascii", "ignore")))


def parquet_of(rows, **options):
    pq.write_table(pa.Table.from_pylist(rows), file := io.BytesIO(), row_group_size=5, **options)
    return file.getvalue()


def workbook_members():
    workbook = openpyxl.Workbook()
    for row in [("url", "text"), *PAIRS]:
        workbook.active.append(row)
    workbook.save(file := io.BytesIO())
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist() if not name.startswith("docProps")}


def zip_of(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def samples():
    files = ((f"{n}.{kind}", content) for n in range(3) for kind, content in (("jpg", picture(n)), ("txt", b"%d" % n)))
    return dict(files)


def crawl(**options):
    return warc_of(
        [("http://a.test/", HTML, b'<img src="%s" alt="%s">' % tuple(map(str.encode, pair))) for pair in PAIRS[:3]],
        **options,
    )


WHOLE_FILES = {
    "a.csv": lambda: "url,text\n" + "".join(f'{url},"{text}\nmore"\n' for url, text in PAIRS),
    "utf16.tsv": lambda: ("title\n\nurl\ttext\n" + "\n".join(map("\t".join, PAIRS))).encode("utf-16"),
    "urls": lambda: "\n".join(url for url, _ in PAIRS),
    "a.jsonl": lambda: json_lines(ROWS),
    "a.json": lambda: json.dumps(ROWS, indent=1),
    "a.parquet": lambda: parquet_of([row | {"more": {"n": [1.5]}} for row in ROWS], compression="none"),
    "a.xlsx": lambda: zip_of(workbook_members()),
    "a.tar": lambda: tar_of(samples() | {"long" * 40 + ".jpg": b"x"}),
    "a.warc": lambda: crawl(zipped=False),
    "a.wat": lambda: wat_of(
        [summary_of([{"path": "IMG@/src", "url": url, "alt": text}]) for url, text in PAIRS], False
    ),
    "a.csv.zst": lambda: pa.compress(WHOLE_FILES["a.csv"]().encode(), "zstd", asbytes=True),
    "lists.csv": lambda: "Bild,title_de\n" + "".join(f'"{{{url},{url}}}","\\"{text}\\""\n' for url, text in PAIRS),
    "a.html": lambda: '<base href=//a.test><figure><picture><source srcset="a 2x"><img alt=a></picture><figcaption>b',
}


@pytest.mark.parametrize("name", WHOLE_FILES)
def test_damage_anywhere_gives_rows_or_a_message(tmp_path, name):
    content = write(tmp_path / name, WHOLE_FILES[name]()).read_bytes()
    count = len(read(tmp_path / name))
    for rng in rounds(40):
        records = read(write(tmp_path / name, damaged(content, rng)))
        if records is not None and name.endswith((".parquet", ".tar")):
            assert len(records) >= count


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.tar", "a.warc"])
def test_a_damaged_gzip_file_is_refused_or_read_right(tmp_path, name):
    expected = pairs(read(path := write(tmp_path / name, WHOLE_FILES[name]())))
    content = gzip.compress(path.read_bytes(), mtime=0)
    for rng in rounds(30):
        if (broken := damaged(content, rng)).startswith(content[:2]):
            records = read(write(path, broken))
            assert records is None or pairs(records) == expected


def test_a_parquet_file_with_checksums_is_refused_or_read_right(tmp_path):
    content = parquet_of(ROWS, compression="none", write_page_checksum=True, write_statistics=False)
    for rng in rounds(24):
        text = rng.choice(rng.choice(PAIRS)).encode()
        broken = content.replace(text, damaged(text, rng).ljust(len(text))[: len(text)], 1)
        assert (read(write(tmp_path / "a.parquet", broken)) is None) == (broken != content)


def test_damage_inside_a_workbook(tmp_path):
    members = workbook_members()
    for rng in rounds(30):
        name = rng.choice(sorted(members))
        read(write(tmp_path / "a.xlsx", zip_of(members | {name: damaged(members[name], rng)})))


def test_damaged_tar_headers_with_right_checksums(tmp_path):
    content = tar_of({"long" * 40 + ".jpg": b"x"} | samples())
    starts = [at for at in range(0, len(content), 512) if content[at + 257 : at + 262] == b"ustar"]
    for rng in rounds(80):
        header = bytearray(content[(at := rng.choice(starts)) : at + 512])
        size = rng.choice([-1024, -512, -1, 0, 1, 2**40, 2**80])
        header[124:136] = rng.choice([tarfile.itn(size, 12, tarfile.GNU_FORMAT), header[124:136]])
        header[156] = rng.choice(b"0125gxLKS")
        header[148:156] = b"%06o\0 " % tarfile.calc_chksums(header)[0]
        read(write(tmp_path / "a.tar", content[:at] + header + content[at + 512 :]))


def test_a_damaged_response_costs_no_other_in_its_archive(tmp_path):
    page = b'<img src="/x.jpg" alt="x">'
    bodies = [
        ({}, page),
        ({"Content-Encoding": "gzip"}, gzip.compress(page, mtime=0)),
        ({"Content-Encoding": "br"}, pa.compress(page, "brotli", asbytes=True)),
        ({"Content-Encoding": "zstd"}, pa.compress(page, "zstd", asbytes=True)),
        ({"Transfer-Encoding": "chunked"}, b"%x\r\n%s\r\n0\r\n\r\n" % (len(page), page)),
    ]
    others = crawl()
    for rng in rounds(50):
        headers, body = rng.choice(bodies)
        content = warc_of([("http://a.test/", HTML | headers, damaged(body, rng))]) + others
        assert pairs(read(write(tmp_path / "a.warc.gz", content)))[-3:] == PAIRS[:3]


def test_any_json_values_give_records_for_each_row(tmp_path):
    for rng in rounds(40):
        rows = [ROWS[0], *(any_object(rng) for _ in range(8)), any_value(rng), ROWS[1]]
        lines, array = (pairs(read(write(tmp_path / f"a.{kind}", spell(rows)))) for kind, spell in JSON_FORMS)
        places = {record.source.partition("#")[2].partition("/")[0] for record in read(tmp_path / "a.jsonl")}
        assert lines == array and (lines[0], lines[-1], len(places)) == (*PAIRS[:2], len(rows))
        annotations = [{"image_id": any_value(rng), "caption": any_value(rng)} for _ in range(4)] + rows
        coco = json.dumps({"images": rows, "annotations": annotations})
        assert len(read(write(tmp_path / "coco.json", coco))) >= len(rows)


JSON_FORMS = [("jsonl", json_lines), ("json", json.dumps)]


def test_any_sidecars_leave_one_record_for_each_image(tmp_path):
    good = samples()
    for rng in rounds(30):
        facts = json.dumps(any_object(rng)).encode()
        members = good | {"1.txt": damaged(b"a boat", rng), "1.json": rng.choice([facts, damaged(facts, rng)])}
        for name, content in members.items():
            write(tmp_path / "in" / name, content)
        found = pairs(read(tmp_path / "in"))
        assert found == pairs(read(write(tmp_path / "a.tar", tar_of(members))))
        assert found[::2] == [(good["0.jpg"], "0"), (good["2.jpg"], "2")] and len(found) == 3


def test_tag_soup_gives_the_images_that_a_browser_would_show():
    tags = ["a", "b", "i", "font", "p", "div", "table", "td", "figure", "figcaption", "picture", "li", "noscript"]
    for rng in rounds(100):
        parts = (rng.choice(["<{}>", "</{}>", "<!--{}-->", '<img src={1}.jpg alt="a <b {1}">']) for _ in range(40))
        html = "".join(part.format(rng.choice(tags), number) for number, part in enumerate(parts))
        records = page_records(io.BytesIO(html.encode()).read, "page", "http://a.test/", {})
        shown = {
            urljoin("http://a.test/", tag.attrs["src"]): tag.attrs["alt"] for tag in LexborHTMLParser(html).css("img")
        }
        assert {record.url: texts(record)[0] for record in records} == shown


def test_a_damaged_block_list_is_refused_or_still_blocks_the_others(tmp_path):
    for rng in rounds(100):
        path = write(tmp_path / "hosts.txt", b"a.test\r\n" + damaged("*.bücher.test".encode(), rng) + b"\r\nb.test")
        with suppress(UsageError):
            lists = Blocklists.read(FilterSettings(blocked_hosts=[f"@{path}"]))
            assert (
                lists.blocks_host("a.test") and lists.blocks_host("cdn.b.test") and not lists.blocks_host("c.invalid")
            )


def test_damage_to_another_crawlers_rules_changes_none_of_ours():
    theirs = b"Allow: /private/*.jpg$\nCrawl-delay: 5\nRequest-rate: 1/5s\nDisallow: /%7Ea\nSitemap: http://a.test/s"
    for rng in rounds(200):
        content = b"User-agent: other\n%s\nUser-agent: pairloom\nDisallow: /private/\n" % damaged(theirs, rng)
        rules = parsed_rules(content, "pairloom")
        assert [rules.can_fetch(f"http://a.test/{path}", "pairloom") for path in ("private/a.jpg", "~a")] == [
            False,
            True,
        ]


def test_a_damaged_address_is_invalid_or_can_be_sent():
    base = web_url("http://a.test/b%2Cc/d")
    for rng in rounds(400):
        text = damaged(b"https://me:pw@a.test:8080/w%2C1/../a.jpg?x=%3A#y", rng).decode(errors="surrogateescape")
        with suppress(RowFailure):
            url = web_url(text, rng.choice([None, base]))
            assert url.raw_path_qs.isascii() and url.raw_path_qs.isprintable() and " " not in url.raw_path_qs
            assert host_of(url) and url.origin()


@cache
def image_file(file_format, mode, option):
    image = Image.open(io.BytesIO(picture(side=32))).convert(mode)
    image.getexif()[274] = 6
    image.save(file := io.BytesIO(), file_format, exif=image.getexif(), **{option: True} if option else {})
    return file.getvalue()


@pytest.mark.parametrize(
    "form",
    [
        *(f"{name} RGB " for name in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF", "JPEG2000", "PPM")),
        *("JPEG RGB progressive", "JPEG CMYK ", "PNG I;16 ", "GIF P ", "ICO RGBA ", "TIFF F ", "WEBP RGBA lossless"),
    ],
)
def test_a_damaged_image_gives_a_picture_or_a_reason(form):
    for rng in rounds(25):
        try:
            stored = prepare(damaged(image_file(*form.split(" ")), rng), ImageSettings(short_side=16))
        except RowFailure as failure:
            assert failure.reason in ("not_an_image", "truncated_image", "corrupt_image", "too_many_pixels")
            pa.array(failure.size or (), pa.int32())
        else:
            assert min(decode(stored.jpeg).shape[:2]) <= 16

"""Inputs far past each limit, most of them too large for the memory that the job is given.

`python -m tests.end_to_end.oversized FOLDER` curates each alone and prints its CPU time.
"""

import gzip
import json
import os
import resource
import struct
import subprocess
import sys
import tarfile
import zlib
from pathlib import Path

import pyarrow as pa

from tests.commands import PAIRLOOM
from tests.curation.fetching.web import Site, endless, status
from tests.curation.sources.making import json_lines, picture, tar_of, warc_of, write
from tests.drawing import write_table

MEMORY_CAP = 1 << 30
HUGE = MEMORY_CAP + (64 << 20)
GOOD_TEXT = "ein grünes Boot"
ROW = {"image": "good.jpg", "text": GOOD_TEXT}
SAMPLE = {"good.jpg": picture(), "good.txt": GOOD_TEXT.encode()}
HTML = {"Content-Type": "text/html"}


def bomb(before=b"", after=b"", filling=b"x"):
    """A gzip file with HUGE bytes in its middle, made of one piece that is packed once."""
    packer, piece = zlib.compressobj(wbits=-15), filling * (1 << 20)
    start, middle = (packer.compress(part) + packer.flush(zlib.Z_FULL_FLUSH) for part in (before, piece))
    checksum = zlib.crc32(before)
    for _ in range(HUGE >> 20):
        checksum = zlib.crc32(piece, checksum)
    end = struct.pack("<II", zlib.crc32(after, checksum), len(before) + HUGE + len(after))
    return gzip.compress(b"")[:10] + start + middle * (HUGE >> 20) + packer.compress(after) + packer.flush() + end


def huge_member(name, kind=tarfile.REGTYPE):
    header = tarfile.TarInfo(name)
    header.size, header.type = HUGE, kind
    return header.tobuf()


def with_hole(path, before, after=b""):
    with open(write(path, before), "r+b") as file:
        file.truncate(file.seek(len(before) + HUGE))
        file.write(after)
    return path


def beside_a_good_row(folder, row):
    return write(folder / "a.jsonl", json_lines([ROW]) + (row if isinstance(row, str) else json_lines([row])))


def beside_a_good_page(folder, headers, body):
    good = ("http://a.test/", HTML, f'<img src=good.jpg alt="{GOOD_TEXT}">'.encode())
    image = ("http://a.test/good.jpg", {"Content-Type": "image/jpeg"}, picture())
    return write(folder / "a.warc.gz", warc_of([("http://a.test/bad", HTML | headers, body), good, image]))


def beside_a_good_url(folder, site, route):
    site.routes |= {f"/{folder.name}": route, "/good.jpg": picture()}
    rows = [{"url": f"{site.url}/good.jpg", "text": GOOD_TEXT}, {"url": f"{site.url}/{folder.name}"}]
    return write(folder / "a.jsonl", json_lines(rows))


def long_line(folder, _):
    row = json.dumps(ROW, ensure_ascii=False).encode()
    return write(folder / "a.jsonl.gz", bomb(b'{"text": "\xc3\xa9', b'"}\n' + row))


def long_cell(folder, _):
    return write_table(folder / "a.parquet", [ROW, ROW | {"text": "x" * (32 << 20)}])


def many_captions(folder, _):
    return beside_a_good_row(folder, ROW | {"text": ["ab"] * 50_000, "notes": "x" * 500_000})


def long_caption(folder, _):
    return beside_a_good_row(folder, ROW | {"text": "<b>&amp; " * 100_000})


def deep_json(folder, _):
    return beside_a_good_row(folder, "[" * 1_000_000)


def large_file(folder, _):
    return beside_a_good_row(folder, {"image": str(with_hole(folder / "large.jpg", picture()))})


def large_member(folder, _):
    return with_hole(folder / "a.tar", huge_member("large.jpg"), tar_of(SAMPLE))


def many_pixels(folder, _):
    png = picture(format="PNG")
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + png[24:29]
    write(folder / "a.png", png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    return beside_a_good_row(folder, {"image": "a.png"})


def packed_page(folder, _):
    chunked = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body := bomb()), body)
    return beside_a_good_page(folder, {"Content-Encoding": "gzip", "Transfer-Encoding": "chunked"}, chunked)


def zstd_page(folder, _):
    with pa.CompressedOutputStream(body := pa.BufferOutputStream(), "zstd") as packing:
        for _ in range(HUGE >> 20):
            packing.write(bytes(1 << 20))
    return beside_a_good_page(folder, {"Content-Encoding": "zstd"}, body.getvalue().to_pybytes())


def deep_page(folder, _):
    return beside_a_good_page(folder, {}, b"<div>" * 3_000_000)


def reopened_tags(folder, _):
    return beside_a_good_page(folder, {}, b"".join(b"<p><b id=%d></p>" % n for n in range(10_000)) + b"<img>")


def repeated_caption(folder, _):
    images = b"".join(b"<img src=%d.jpg>" % n for n in range(10_000))
    return beside_a_good_page(folder, {}, b"<figure>%s<figcaption>%s" % (images, b"x" * 900_000))


def endless_download(folder, site):
    return beside_a_good_url(folder, site, endless(bytes(1 << 20), 0))


def packed_download(folder, site):
    return beside_a_good_url(folder, site, status(200, {"Content-Encoding": "gzip"}, bomb()))


def large_document(folder, _):
    return write(folder / "a.json.gz", bomb(b'[{"text": "', b'"}]'))


def long_tar_header(folder, _):
    return with_hole(folder / "a.tar", huge_member("name", tarfile.GNUTYPE_LONGNAME), tar_of(SAMPLE))


def long_warc_header(folder, _):
    return with_hole(folder / "a.warc", b"WARC/1.0\r\nWARC-Type: ")


# Each has one good row, and one with this reason or text issue.
ROW_CASES = {
    long_line: "row_too_long",
    long_cell: "row_too_long",
    many_captions: "row_too_long",
    long_caption: "too_long",
    deep_json: "malformed_row",
    large_file: "too_large",
    large_member: "too_large",
    many_pixels: "too_many_pixels",
    packed_page: "page_too_large",
    zstd_page: "page_too_large",
    deep_page: "page_too_large",
    reopened_tags: "no_image",
    repeated_caption: "page_too_large",
    endless_download: "too_large",
    packed_download: "too_large",
}
# Each fails its job with this message.
FILE_CASES = {
    large_document: "holds over 512 MB",
    long_tar_header: "the limit is 1,048,576",
    long_warc_header: "over 1,048,576 bytes of headers",
}


def made(case, folder, site=None):
    write(folder / case.__name__ / "good.jpg", picture())
    return case(folder / case.__name__, site)


def start_capped(*command):
    """The cap is on each process's private memory, in use or only reserved."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))

    # Arrow's own allocator reserves whatever it can get, and BLAS a buffer for each core.
    environment = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system", "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(
        command, preexec_fn=cap, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )


def start_curating(sources, out):
    settings = "--set=fetch.allow_private=true", "--set=dedup.near=false", "--set=filter.placeholders=false"
    return start_capped(PAIRLOOM, "curate", *sources, "--out", out, "--workers=1", *settings)


def nothing_wrong(folder, _):
    return beside_a_good_row(folder, "")


if __name__ == "__main__":
    with Site() as web:
        for each in (nothing_wrong, *ROW_CASES, *FILE_CASES):
            source = made(each, Path(sys.argv[1]), web)
            job = start_curating([source], source.with_name("out"))
            errors, (_, _, used) = job.stderr.read(), os.wait4(job.pid, 0)
            print(f"{each.__name__}: {used.ru_utime + used.ru_stime:.1f} CPU-s", errors.strip())

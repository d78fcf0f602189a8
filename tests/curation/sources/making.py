"""Small inputs, and one call that reads a source as a job would."""

import io
import json
import tarfile
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

from pairloom.curation.sources import reading
from pairloom.curation.sources.notes import Notes
from pairloom.curation.sources.records import Split
from pairloom.curation.sources.settings import SourceSettings
from pairloom.curation.text.cleaning import clean
from pairloom.curation.text.settings import TextSettings

PAGE = "http://a.test/news/today/page.html"


def picture(seed=0, format="JPEG", side=48):
    pixels = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), dtype=np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(pixels).resize((side, side)).save(buffer, format)
    return buffer.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def parquet(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table), path, **options)
    return path


def folder_of(folder, files):
    """A number stands for the picture with that seed."""
    for name, content in files.items():
        write(folder / name, picture(content) if isinstance(content, int) else content)
    return folder


def tar_of(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return buffer.getvalue()


def warc_of(responses, *, zipped=True):
    buffer = io.BytesIO()
    writer = WARCWriter(buffer, gzip=zipped)
    fixed = {"WARC-Date": "2020-01-01T00:00:00Z", "WARC-Record-ID": "<urn:test>"}
    for url, headers, body in responses:
        http = StatusAndHeaders("200 OK", list(headers.items()), protocol="HTTP/1.1")
        options = {"http_headers": http, "warc_headers_dict": fixed}
        writer.write_record(writer.create_warc_record(url, "response", io.BytesIO(body), len(body), **options))
    return buffer.getvalue()


def summary_of(links, head=None, headers=None, status="200"):
    html = {"Head": head or {}, "Links": links}
    response = {"Response-Message": {"Status": status}, "Headers": headers or {}, "HTML-Metadata": html}
    target = {"WARC-Type": "response", "WARC-Target-URI": PAGE}
    envelope = {"WARC-Header-Metadata": target, "Payload-Metadata": {"HTTP-Response-Metadata": response}}
    return json.dumps({"Envelope": envelope}).encode()


def wat_of(summaries, zipped=True):
    writer = WARCWriter(buffer := io.BytesIO(), gzip=zipped)
    for body in summaries:
        options = {"length": len(body), "warc_content_type": "application/json"}
        writer.write_record(writer.create_warc_record(PAGE, "metadata", io.BytesIO(body), **options))
    return buffer.getvalue()


def splits_of(source, **settings):
    (location,) = reading.locate([str(source)])
    splits = reading.plan(location, SourceSettings(**settings))
    return [Split(**json.loads(json.dumps(asdict(split)))) for split in splits]


def stamps_of(source, **settings):
    return [reading.stamp(split, SourceSettings(**settings)) for split in splits_of(source, **settings)]


def records_of(source, **settings):
    splits = splits_of(source, **settings)
    records = [record for split in splits for record in reading.read(split, SourceSettings(**settings))]
    for record in records:
        assert [record.image, record.url, record.failure].count(None) == 2
    return records


def notes_of(source, **settings):
    """Summed over the plan and its splits, as a job does."""
    (location,) = reading.locate([str(source)])
    all_notes = [Notes()]
    for split in reading.plan(location, SourceSettings(**settings), all_notes[0]):
        all_notes.append(Notes())
        list(reading.read(split, SourceSettings(**settings), all_notes[-1]))
    return Notes.summed(notes.as_json() for notes in all_notes).as_json()


def cleaned_of(source, **settings):
    records = records_of(source, **settings)
    return [clean(caption, record.page_lang, TextSettings())[:2] for record in records for caption in record.captions]


def texts(record):
    return [caption.text for caption in record.captions]


def outcome(record):
    return record.failure.reason if record.failure else record.url or record.image


def pairs_of(source, **settings):
    return [(outcome(record), *texts(record)) for record in records_of(source, **settings)]

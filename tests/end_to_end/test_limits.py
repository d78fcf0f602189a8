import re
import sys
from pathlib import Path

import pytest

import pairloom
from pairloom.curation.fetching import client, robots, urls
from pairloom.curation.images import decode
from pairloom.curation.settings import CurateSettings
from pairloom.curation.sources import cells, delimited, documents, lists, markup, records, tar_headers, warc
from pairloom.service.server import MAX_HEADER_BYTES
from pairloom.service.web.app import MAX_BODY_BYTES
from tests.curation.fetching.conftest import no_proxy_from_outside  # noqa: F401
from tests.curation.fetching.web import Site
from tests.end_to_end import oversized


def test_the_cap_is_real():
    job = oversized.start_capped(sys.executable, "-c", f"bytearray({oversized.HUGE})")
    assert "MemoryError" in job.communicate()[1]


def test_rows_far_past_each_limit_are_refused_in_little_memory_and_their_neighbours_stay(tmp_path):
    with Site() as site:
        sources = {str(oversized.made(case, tmp_path, site)): reason for case, reason in oversized.ROW_CASES.items()}
        job = oversized.start_curating(sources, tmp_path / "out")
        _, errors = job.communicate()
    assert job.returncode == 0, errors
    found = {source: [] for source in sources}
    for row in pairloom.open_dataset(tmp_path / "out").ledger().to_pylist():
        fate = row["text"] if row["sample"] and row["text"] else row["text_issue"] or row["reason"]
        found[row["source"].partition("#")[0]].append(fate)
    assert {source: sorted(fates) for source, fates in found.items()} == {
        source: sorted([oversized.GOOD_TEXT, reason]) for source, reason in sources.items()
    }


@pytest.mark.parametrize("case", oversized.FILE_CASES, ids=lambda case: case.__name__)
def test_a_file_far_past_its_limit_fails_the_job_in_little_memory(tmp_path, case):
    job = oversized.start_curating([oversized.made(case, tmp_path)], tmp_path / "out")
    _, errors = job.communicate()
    assert job.returncode == 1 and oversized.FILE_CASES[case] in errors and "Traceback" not in errors


def test_the_page_states_the_limits_that_the_code_has():
    settings = CurateSettings()
    limits = {
        "row": [records.MAX_ROW_LENGTH],
        "quoted value in a CSV file": [delimited.MAX_LINES_IN_ROW],
        "caption": [settings.text.max_length],
        "address": [urls.MAX_URL_LENGTH],
        "nesting in a row": [cells.MAX_NESTING],
        "image file, tar member": [settings.source.max_image_bytes],
        "download": [settings.fetch.max_bytes],
        "pixels": [decode.MAX_PIXELS, decode.MAX_JPEG_SIDE],
        "progressive JPEG": [decode.MAX_JPEG_SCANS],
        "page": [markup.MAX_PAGE_BYTES, markup.MAX_PAGE_TAGS],
        "redirects": [client.MAX_REDIRECTS],
        "response headers": [client.MAX_HEADER_BYTES, client.MAX_HEADERS],
        "robots.txt": [robots.MAX_ROBOTS_BYTES],
        "JSON document, workbook": [documents.MAX_DOCUMENT_BYTES],
        "sheet": [documents.MAX_SHEET_ROWS, documents.MAX_SHEET_COLUMNS],
        "headers of a tar member or WARC record": [tar_headers.MAX_HEADER_BYTES, warc.MAX_HEADER_BYTES],
        "list of hosts, hashes or concepts": [lists.MAX_LIST_BYTES],
        "request to the service": [MAX_BODY_BYTES, MAX_HEADER_BYTES],
    }
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    stated = dict(re.findall(r"^\| (.+?) \| (.+?) \|", page, re.MULTILINE))
    for name, values in limits.items():
        numbers = re.findall(r"(\d+)( KB| MB)?", stated[name].replace(",", ""))
        assert set(values) <= {int(number) << {"": 0, " KB": 10, " MB": 20}[unit] for number, unit in numbers}, name

"""A long text table is cut without being parsed, and still gives the rows that one reader would find."""

import gzip
import json
import random

import pytest

from pairloom.curation.sources import delimited, lines, reading
from pairloom.curation.sources.settings import SourceSettings
from tests.curation.sources.making import write

TEXTS = [
    "plain",
    '"with, a comma"',
    '"two\nlines"',
    '"ends on a line of its own\n"',
    '"many' + "\nmore" * 9 + '"',
    '"an empty\n\nline, and ""quotes"""',
    '"never closed',
    '5" of rain',
    "größer",
    "x" * 5000,
]


def read(path):
    splits = reading.plan(str(path), settings := SourceSettings())
    records = [record for split in splits for record in reading.read(split, settings)]
    return len(splits), [(at.source, at.origin, at.captions, bool(at.failure)) for at in records]


def drawn_table(rng, kind):
    rows = [(f"http://a.test/{n}.jpg", rng.choices(TEXTS, [9] * 9 + [1])[0] if n > 9 else "plain") for n in range(2000)]
    if kind == "jsonl":
        table = [json.dumps({"url": url, "text": text}) for url, text in rows]
    else:
        table = [",".join(row[:: 1 if kind == "csv" else -1]) for row in [("url", "text"), *rows]]
    return "".join(row + rng.choices(["\n", "\n\n"], [9, 1])[0] for row in table).removesuffix(rng.choice(["", "\n"]))


@pytest.mark.parametrize("seed", range(9))
def test_cutting_without_parsing_changes_no_row(tmp_path, monkeypatch, seed):
    rng, kind = random.Random(seed), ["csv", "text-first.csv", "jsonl"][seed % 3]
    content = drawn_table(rng, kind).replace("\n", rng.choice(["\n", "\r\n", "\r"]))
    content = content.encode(rng.choice(["utf-8", "utf-16"]))
    path = write(tmp_path / f"list.{kind}", rng.choice([bytes, gzip.compress])(content))
    monkeypatch.setattr(delimited, "MAX_LINES_IN_ROW", 12)
    monkeypatch.setattr(lines, "rows_per_split", lambda *_, **__: 10**6)
    one, expected = read(path)
    monkeypatch.setattr(lines, "rows_per_split", lambda *_, **__: 40)
    monkeypatch.setattr(lines, "WALKED_ROWS", 1)
    monkeypatch.setattr(lines, "_SKIPPED_CHARACTERS", 500)
    many, found = read(path)
    assert found == expected and one == 1 and many > 30


def test_planning_parses_a_small_share_of_a_long_list(tmp_path, monkeypatch):
    path = write(tmp_path / "list.csv", "url,text\n" + 'http://a.test/a.jpg,"a boat, red"\n' * 400_000)
    calls, parse = [], delimited._quoted_cells
    monkeypatch.setattr(delimited, "_quoted_cells", lambda *given: (calls.append(1), parse(*given))[1])
    splits = reading.plan(str(path), SourceSettings())
    assert sum(split.rows for split in splits) == 400_000 and max(split.rows for split in splits) < 25_000
    assert len(calls) < 20_000

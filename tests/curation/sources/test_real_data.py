"""Lists and pages from the web, parsed only. Skipped where the data is not beside the repository."""

import csv
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from pairloom.curation.text.captions import Caption
from pairloom.curation.text.cleaning import clean
from pairloom.curation.text.settings import TextSettings
from tests.curation.sources.making import pairs_of, records_of, texts

DATA = Path(__file__).parents[4] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="needs ../shared/data")


def listed_pairs(name):
    path = DATA / "alt_text" / name
    if path.suffix == ".tsv":
        rows = [line.split("\t")[::-1] for line in path.read_text("utf-8").rstrip("\n").split("\n")]
    else:
        rows = [(row["URL"], row["TEXT"]) for row in pq.read_table(path).to_pylist()]
    return [(url, text.strip()) for url, text in rows]


@pytest.mark.parametrize("name", ["cc3m_validation.tsv", "web_alt_text.parquet"])
def test_every_row_of_the_lists_is_read(name):
    assert pairs_of(DATA / "alt_text" / name) == listed_pairs(name)


@pytest.mark.parametrize("name", ["cc3m_validation.tsv", "web_alt_text.parquet"])
@pytest.mark.parametrize("header", [[], [("URL", "TEXT")]])
@pytest.mark.parametrize(("encoding", "delimiter"), [("utf-8-sig", ","), ("cp1252", ";"), ("utf-16", "\t")])
def test_the_lists_as_excel_saves_them(tmp_path, name, header, encoding, delimiter):
    pairs = [(url, text.encode(encoding, "replace").decode(encoding)) for url, text in listed_pairs(name)]
    with open(path := tmp_path / "list.csv", "w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(header + pairs)
    assert pairs_of(path) == pairs


def test_every_page_gives_records_with_whole_texts():
    files = [*(DATA / "web" / "html").iterdir(), DATA / "web" / "whirlwind.warc.gz"]
    records = records_of(DATA / "web")
    assert {record.source.partition("#")[0] for record in records} == set(map(str, files))
    all_text = " ".join(text for record in records for text in texts(record))
    assert not set("�Ã") & set(all_text)
    assert all(word in all_text for word in ("新华社", "Zdjęcie", "Michał", "Unterstützt", "الصباح"))


def test_language_id_on_captions_without_their_labels():
    column = pq.read_table(DATA / "flickr8k" / "val.parquet", columns=["captions"])["captions"]
    settings = TextSettings()
    right = [
        clean(Caption(caption["text"]), None, settings).lang == caption["lang"]
        for captions in column.to_pylist()
        for caption in captions
    ]
    assert sum(right) / len(right) >= 0.97

"""A short text has the language of the rest of its column."""

from itertools import combinations

import pytest

from benchmarks.product_titles import TITLES
from pairloom.curation.text.language import identify, usual_language
from tests.curation.sources.making import cleaned_of, folder_of, json_lines, parquet, splits_of, tar_of, write

URL = "http://a.test/a.jpg"


@pytest.mark.parametrize("lang", TITLES)
def test_short_titles_in_a_table_of_one_language(tmp_path, lang):
    path = parquet(tmp_path / "a.parquet", {"url": [URL] * len(TITLES[lang]), "title": TITLES[lang]})
    assert sum(found == lang for _, found in cleaned_of(path)) >= 0.95 * len(TITLES[lang])


def test_five_titles_are_enough_for_english():
    titles = ["Hoodie", "Beanie", "Hoodie - Grey, Large", "Gardening hand trowel", "Wool scarf"]
    assert {identify(title, None, usual_language(titles)) for title in titles} == {"en"}


def test_a_column_of_two_languages_has_no_usual_one():
    assert {usual_language(TITLES[one] + TITLES[other]) for one, other in combinations(TITLES, 2)} == {None}


@pytest.mark.parametrize(
    ("text", "usual", "expected"),
    [
        ("Ein brauner Hund läuft über die Wiese", "en", "de"),
        ("A brown dog runs across the field", "de", "en"),
        ("红色自行车", "de", "zh"),
        ("東京", "ja", "ja"),
        ("red bicycle", "ru", "en"),
        ("24", "de", "und"),
    ],
)
def test_a_clear_text_keeps_its_own_language(text, usual, expected):
    assert identify(text, None, usual) == expected


def test_the_whole_file_decides_for_a_split_of_one_row(tmp_path):
    titles = [*(TITLES["de"] * 7)[:256], "Gift"]
    path = write(tmp_path / "a.jsonl", json_lines({"url": URL, "title": title} for title in titles))
    assert splits_of(path)[-1].rows == 1 and cleaned_of(path)[-1] == ("Gift", "de")


def test_a_table_that_is_sorted_by_language_gets_no_hint(tmp_path):
    titles = TITLES["en"] * 25 + TITLES["pl"] * 25
    table = parquet(tmp_path / "a.parquet", {"url": [URL] * len(titles), "title": titles})
    lines = write(tmp_path / "a.jsonl", json_lines({"url": URL, "title": title} for title in titles))
    assert [splits_of(path)[0].part["guesses"]["hints"] for path in (table, lines)] == [{}, {}]


def test_sidecars_share_their_language(tmp_path):
    files = {f"{n}.{suffix}": title.encode() for n, title in enumerate(TITLES["it"]) for suffix in ("jpg", "txt")}
    for source in (folder_of(tmp_path / "in", files), write(tmp_path / "a.tar", tar_of(files))):
        assert {lang for _, lang in cleaned_of(source)} == {"it"}

import csv
import gzip
import io
import json
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.sources import lines
from tests.curation.sources.making import json_lines, notes_of, pairs_of, records_of, splits_of, stamps_of, write

PAIRS = [
    ("http://a.test/w_1,h_2/1.jpg", 'Ein Mädchen, das „läuft“; 5" groß'),
    ("https://a.test/2.jpg", "Un café crème à côté de la fenêtre"),
    ("https://a.test/3", "photo"),
]
A, B, C = (f"http://a.test/{name}.jpg" for name in "abc")


def table(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return buffer.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("header", [[], [("URL", "Caption ")]])
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end, delimiter, header):
    content = table(header + PAIRS, delimiter=delimiter, lineterminator=line_end).encode(encoding)
    assert pairs_of(write(tmp_path / "list.CSV", content)) == PAIRS


@pytest.mark.parametrize("above", ["sep=;\n", "Holiday list;\n;\n", "Image;\nExported;today\n\n"])
def test_rows_above_the_header_and_empty_rows_are_not_data(tmp_path, above):
    content = above + f"url;text;\n{A};one;\n;;\n  \n{B};two\n;;\n"
    assert pairs_of(write(tmp_path / "list.csv", content)) == [(A, "one"), (B, "two")]


@pytest.mark.parametrize("form", ["utf-8", "utf-16", "gzip"])
def test_two_line_values_arrive_whole_across_splits(tmp_path, form):
    rng = random.Random(0)
    words = ["красный", "велосипед", "стоит", "у", "стены", '"дом"', "\t"]
    count = 45_000 if form == "utf-8" else 3000
    pairs = [(f"http://a.test/{n}.jpg", f"Кадр {' '.join(rng.choices(words, k=7))}\nстрока {n}") for n in range(count)]
    text = table([("url", "text"), *pairs[:2000]], delimiter="\t") + "a\tb\tc\n" + table(pairs[2000:], delimiter="\t")
    content = gzip.compress(text.encode()) if form == "gzip" else text.encode(form)
    path = write(tmp_path / "list.tsv", content)

    records = records_of(path)
    malformed = records.pop(2000)

    assert len(splits_of(path)) >= 8 and (form != "utf-8" or len(content) > 5_000_000)
    assert (malformed.failure.reason, malformed.source) == ("malformed_row", f"{path}#4002")
    assert [(record.url, record.captions[0].text) for record in records] == pairs
    assert records[-1].source == f"{path}#{2 * count + 1}"


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.text('aя ",;\t\n', max_size=12), min_size=1, max_size=8), st.sampled_from(",;\t"), st.booleans())
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, captions, delimiter, text_first):
    rows = [("url", "text")] + [(f"http://a.test/{n}.jpg", f"<{text}>") for n, text in enumerate(captions * 40)]
    content = table([row[::-1] if text_first else row for row in rows], delimiter=delimiter)
    assert pairs_of(write(tmp_path_factory.mktemp("csv") / "list.csv", content)) == rows[1:]


def test_quotes_in_an_unquoted_list_are_text_and_swallow_no_rows(tmp_path):
    captions = ['"Open quote', "plain", 'a 5 inch nail"', '"Hello" she said', '"another'] * 200
    pairs = [(f"http://a.test/{n}.jpg", caption) for n, caption in enumerate(captions)]
    assert pairs_of(write(tmp_path / "a.tsv", "".join(f"{text}\t{url}\n" for url, text in pairs))) == pairs
    assert pairs_of(write(tmp_path / "b.tsv", "".join(f"{url}\t{text}\n" for url, text in pairs))) == pairs


def test_a_list_without_a_header_may_have_values_of_several_lines(tmp_path):
    pairs = [(url, "one, two\nthree,\nfour") for url in (A, B, C)]
    assert pairs_of(write(tmp_path / "list.csv", table(pairs))) == pairs


def test_a_caption_that_is_also_a_column_name_is_not_a_header(tmp_path):
    content = f"image\t{A}\nphoto\t\nurl\t{B}\n"
    assert pairs_of(write(tmp_path / "list.tsv", content))[::2] == [(A, "image"), (B, "url")]


@pytest.mark.parametrize("name", ["urls.txt", "urls", "urls.csv"])
def test_a_plain_list_is_not_cut_at_commas_and_never_names_a_file(tmp_path, name):
    secret = write(tmp_path / "secret.png", b"\x89PNG")
    url = "https://a.test/w_1,h_2/a.jpg"
    path = write(tmp_path / name, f"# links\n{url}\n{A}\n\n{B}\n{secret}\nfile://{secret}\n")
    assert pairs_of(path) == [(url,), (A,), (B,), ("invalid_url",), ("unsupported_scheme",)]


def test_addresses_that_all_hold_commas_stay_whole(tmp_path):
    urls = [f"https://a.test/w_1,h_2/{n}.jpg" for n in range(5)]
    for name in ("urls.txt", "urls.csv"):
        assert pairs_of(write(tmp_path / name, "\n".join(urls))) == [(url,) for url in urls]


def test_joined_files_repeat_their_header_and_their_gzip_members(tmp_path):
    members = (gzip.compress(f"url,text\n{url},one\n".encode("utf-8-sig")) for url in (A, B, C))
    assert pairs_of(write(tmp_path / "list.csv.gz", b"".join(members))) == [(A, "one"), (B, "one"), (C, "one")]


def test_a_cut_gzip_file_fails_the_job(tmp_path):
    content = gzip.compress(json_lines({"url": f"http://a.test/{n}"} for n in range(5000)).encode())
    with pytest.raises(PairloomError, match="cut short"):
        splits_of(write(tmp_path / "list.jsonl.gz", content[:-200]))


def test_a_gzip_file_has_a_bounded_number_of_splits(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_GZIP_SPLITS", 4)
    urls = [f"http://a.test/{n}" for n in range(5000)]
    path = write(tmp_path / "urls.txt.gz", gzip.compress("\n".join(urls).encode()))
    assert 2 <= len(splits_of(path)) <= 4
    assert [record.url for record in records_of(path)] == urls


def test_the_encoding_is_told_from_text_far_down_the_file(tmp_path):
    for encoding in ("utf-8", "cp1252"):
        content = table([("url", "text"), *[(A, "plain")] * 6000, PAIRS[1]]).encode(encoding)
        assert pairs_of(write(tmp_path / "list.csv", content))[-1] == PAIRS[1]


def test_utf16_without_a_mark_asks_for_the_setting(tmp_path):
    path = write(tmp_path / "list.csv", table([("url", "text"), *PAIRS]).encode("utf-16-le"))
    with pytest.raises(PairloomError, match=r"source\.encoding=utf-16-le"):
        splits_of(path)
    assert pairs_of(path, encoding="utf-16-le") == PAIRS


def test_unknown_columns_are_listed_and_can_be_mapped(tmp_path):
    with pytest.raises(PairloomError, match=r"'Nr', 'Preis'.*source\.url_column"):
        splits_of(write(tmp_path / "list.csv", "Nr,Preis\n7,3\n"))
    path = write(tmp_path / "list.csv", f"Nr,Adresse,Deutsch,Englisch,Preis\n7.0,{A},Hund,dog,3\n8,{B},Katze,,4\n")
    assert pairs_of(path) == [(A,), (B,)]
    assert notes_of(path) == {
        "found_columns": {"Adresse": 1},
        "no_text_column": {"list.csv": 1},
        "unused_columns": dict.fromkeys(["Deutsch", "Englisch", "Nr", "Preis"], 2),
    }
    mapping = {"url_column": "adresse", "text_columns": ["Deutsch", "Englisch"], "id_column": "nr"}
    assert pairs_of(path, **mapping) == [(A, "Hund", "dog"), (B, "Katze")]
    first = records_of(path, **mapping)[0]
    assert (first.id, json.loads(first.extra)) == ("7", {"Preis": "3"})


@pytest.mark.parametrize("spell", [json.dumps, repr, lambda items: str(np.array(items))])
def test_a_list_of_captions_survives_a_csv_file(tmp_path, spell):
    captions = spell([{"text": "a dog", "lang": "en"}, {"text": "ein Hund", "lang": "de"}])
    (record,) = records_of(write(tmp_path / "list.csv", table([("url", "captions"), (A, captions)])))
    assert [caption[:2] for caption in record.captions] == [("a dog", "en"), ("ein Hund", "de")]


def test_texts_that_numpy_wrote_without_commas_stay_apart(tmp_path):
    captions = ["a dog", "a dog's ' bowl", 'a "cat"']
    assert pairs_of(write(tmp_path / "a.csv", table([("url", "captions"), (A, np.array(captions))]))) == [
        (A, *captions)
    ]


@pytest.mark.parametrize(
    "cells",
    [
        {"caption": {"en": "a dog", "de": ["ein Hund"]}},
        {"captions": {"text": ["a dog", "ein Hund"], "lang": ["en", "de"]}},
        {"captions": [["a dog"], ["ein Hund"]], "lang": ["en", "de"]},
    ],
)
def test_other_shapes_of_captions_in_several_languages(tmp_path, cells):
    (record,) = records_of(write(tmp_path / "list.jsonl", json_lines([{"url": A} | cells])))
    assert [caption[:2] for caption in record.captions] == [("a dog", "en"), ("ein Hund", "de")]


@pytest.mark.parametrize("cells", [{"caption": {"rendered": "a dog"}}, {"label": 0}])
def test_a_text_cell_that_gives_no_caption_is_kept_as_extra(tmp_path, cells):
    (record,) = records_of(write(tmp_path / "list.jsonl", json_lines([{"url": A} | cells])))
    assert (record.captions, json.loads(record.extra)) == ([], cells)


def test_no_password_reaches_the_ledger_from_any_cell(tmp_path):
    rows = [{"url": A, "page": "http://me:secret@a.test/"}, {"url": f"ftp://me:{'secret' * 50}@a.test/"}]
    first, second = records_of(write(tmp_path / "list.jsonl", json_lines(rows)))
    assert (first.extra, second.origin) == ('{"page": "http://a.test/"}', "ftp://a.test/")


def test_a_header_of_a_thousand_columns(tmp_path):
    rows = [[*(f"feature_{n}" for n in range(1000)), "url", "text"], [*range(1000), A, "one"]]
    assert pairs_of(write(tmp_path / "list.csv", table(rows))) == [(A, "one")]


def test_rows_above_the_first_header_of_joined_files_are_read(tmp_path):
    content = f"{A},one\nurl,text\n{B},two\n{C},three\n"
    assert pairs_of(write(tmp_path / "list.csv", content)) == [(A, "one"), (B, "two"), (C, "three")]


@pytest.mark.parametrize("caption", ["<meta charset=iso-2022-kr>café", "mustard".rjust(230, "x")])
def test_what_a_cell_says_does_not_decide_how_its_table_is_read(tmp_path, caption):
    content = table([("url", "text"), ("http://a.test/abcde.jpg", caption)])
    assert "<" in caption or content[257:262] == "ustar"
    assert pairs_of(write(tmp_path / "list.csv", content)) == [("http://a.test/abcde.jpg", caption)]


def test_an_encoding_that_does_not_fit_gets_a_message(tmp_path):
    with pytest.raises(PairloomError, match="BOM"):
        splits_of(write(tmp_path / "list.csv", table(PAIRS)), encoding="utf-16")


def test_long_rows_make_short_splits(tmp_path):
    path = write(tmp_path / "list.jsonl", json_lines([{"url": A, "notes": "x" * 100_000}] * 50))
    assert max(split.rows for split in splits_of(path)) <= 11 and pairs_of(path) == [(A,)] * 50


def test_json_of_any_depth_is_read_or_set_aside(tmp_path):
    rows = [f'{{"url": "{A}", "text": "one", "more": {"[" * depth}{"]" * depth}}}' for depth in range(800, 1100)]
    path = write(tmp_path / "list.jsonl", "\n".join([json.dumps({"url": A, "text": "one"}), *rows]))
    assert stamps_of(path) and len(found := pairs_of(path)) == 301 and set(found) <= {(A, "one"), ("malformed_row",)}


def test_bad_json_lines_cost_only_themselves(tmp_path):
    bad = ['{"url": ', "[1]", "[" * 100_000, '{"url": "' + "a" * 2 * lines.MAX_ROW_LENGTH + '"}']
    odd = json_lines([{"text": "lost"}, {"URL": B, "Text": "half \ud83d", "id": 7.0, "score": float("nan")}])
    path = write(tmp_path / "list.jsonl", json_lines([{"url": A}]) + "\n".join(bad) + "\n" + odd)
    assert pairs_of(path) == [(A,), *[("malformed_row",)] * 3, ("row_too_long",), ("no_image", "lost"), (B, "half �")]
    last = records_of(path)[-1]
    assert (last.source, last.id, last.extra) == (f"{path}#7", "7", '{"score": null}')


@pytest.mark.parametrize("name", ["list.json", "list.jsonl", "list"])
@pytest.mark.parametrize("spell", [json_lines, json.dumps, lambda rows: json.dumps(rows, indent=2)])
def test_json_lines_and_arrays_are_told_apart_by_content(tmp_path, name, spell):
    assert pairs_of(write(tmp_path / name, spell([{"url": url, "text": text} for url, text in PAIRS]))) == PAIRS


def test_editing_one_row_changes_the_stamp_of_one_split(tmp_path):
    text = table([("url", "text"), *((f"http://a.test/{n}.jpg", f"text {n}.") for n in range(3000))])
    before = stamps_of(write(tmp_path / "list.csv", text))
    after = stamps_of(write(tmp_path / "list.csv", text.replace("text 1500.", "text 1500!")))
    assert sum(old != new for old, new in zip(before, after, strict=True)) == 1

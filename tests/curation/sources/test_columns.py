"""Catalogues and exports: which columns are read, and what their cells may hold."""

import json

import pytest

from pairloom.curation.core.errors import UsageError
from pairloom.curation.sources import reading
from pairloom.curation.sources.settings import SourceSettings
from tests.curation.sources.making import (
    cleaned_of,
    folder_of,
    json_lines,
    notes_of,
    pairs_of,
    parquet,
    picture,
    records_of,
    splits_of,
    stamps_of,
    tar_of,
    write,
)
from tests.curation.sources.test_text_tables import A, B, C, table


def csv_of(tmp_path, *rows):
    return write(tmp_path / "list.csv", table(rows))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (
            [
                ("Handle", "Title", "Body (HTML)", "Image Src", "Image Position", "Image Alt Text", "Variant Image"),
                ("vase", "Glass vase", "<p>Clear</p>", A, 1, "From the front", ""),
                ("vase", "", "", B, 2, "From above", ""),
                ("pot", "Clay pot", "<p>Small</p>", C, 1, "", ""),
            ],
            [(A, "From the front"), (B, "From above"), (C, "Clay pot")],
        ),
        (
            [
                ("id", "title", "description", "link", "image_link", "additional_image_link"),
                (1, "Glass vase", "", "http://a.test/vase", A, f"{B},{C}"),
            ],
            [(A, "Glass vase"), (B, "Glass vase"), (C, "Glass vase")],
        ),
        (
            [("ID", "Name", "Description", "Images", "External URL"), (1, "Beanie", "", f"{A}, {B}", "http://b.test/")],
            [(A, "Beanie"), (B, "Beanie")],
        ),
        (
            [("item_name", "main_image_url", "other_image_url1", "swatch_image_url"), ("Kettle", A, B, C)],
            [(A, "Kettle"), (B, "Kettle")],
        ),
        ([("url", "extra_images", "text"), (A, B, "one")], [(A, "one"), (B, "one")]),
        ([("Titel", "Foto 1", "Foto 2"), ("Vase", A, B)], [(A, "Vase"), (B, "Vase")]),
        ([("Bild",), (A,)], [("invalid_url",), (A,)]),
        ([("Titel", "Bild"), ("Vase", A)], [(A, "Vase")]),
        ([("title", "link", "thumb", "media"), ("Vase", "http://a.test/vase", B, A)], [(A, "Vase")]),
        ([("image_1", "caption_1", "image_2", "caption_2"), (A, "one", B, "two")], [(A, "one"), (B, "two")]),
        (
            [("url", "caption_0", "caption_1", "caption_id", "name"), (A, "one", "two", "c7", "Ann")],
            [(A, "one", "two")],
        ),
    ],
)
def test_exports_are_read_without_a_setting(tmp_path, rows, expected):
    assert pairs_of(csv_of(tmp_path, *rows)) == expected


@pytest.mark.parametrize("name", ["title_de", "de_title", "Title (German)", "name-de-AT", "titleDE", "caption.deu"])
def test_a_columns_name_tells_its_language(tmp_path, name):
    path = csv_of(
        tmp_path, ("url", "title_en", name, "description"), (A, "Poison", "Gift", "A bottle with a skull on it")
    )
    assert sorted(cleaned_of(path)) == [("A bottle with a skull on it", "en"), ("Gift", "de"), ("Poison", "en")]
    assert cleaned_of(path, text_columns=[name]) == [("Gift", "de")]


def test_a_template_joins_columns_and_reaches_nothing_else(tmp_path):
    path = csv_of(tmp_path, ("url", "Brand", "title"), (A, "Acme", "{Brand} vase"), (B, "NULL", "Pot"), (C, "", ""))
    assert pairs_of(path, text_template="{brand} - {title}") == [(A, "Acme - {Brand} vase"), (B, "Pot"), (C,)]
    with pytest.raises(UsageError, match=r"no source has a column 'title\.__class__'"):
        splits_of(path, text_template="{title.__class__}")
    with pytest.raises(ValueError, match="braces"):
        SourceSettings(text_template="brand title")


def test_several_image_columns_can_be_named(tmp_path):
    path = csv_of(tmp_path, ("vorn", "hinten", "text"), (A, B, "one"))
    assert pairs_of(path, url_column="vorn,hinten") == [(A, "one"), (B, "one")]


@pytest.mark.parametrize("spell", [json.dumps, repr, ",".join, " | ".join, " ".join, ";\n".join, "postgres"])
def test_a_cell_may_list_images(tmp_path, spell):
    spell = (lambda items: "{" + ",".join(f'"{item}"' for item in items) + "}") if spell == "postgres" else spell
    folder_of(tmp_path, {"my a.jpg": 0, "b,c.png": 1})
    urls = ["http://a.test/w_1,h_2/a", "https://a.test/fetch/w_1,h_2/http://b.test/b.jpg"]
    path = csv_of(tmp_path, ("images", "text"), (spell(urls), "one"), (spell(["my a.jpg", "b,c.png"]), "two"))
    assert pairs_of(path) == [(urls[0], "one"), (urls[1], "one"), (picture(0), "two"), (picture(1), "two")]
    assert [record.source.partition("#")[2] for record in records_of(path)][:2] == ["2/1", "2/2"]
    before = stamps_of(path)
    write(tmp_path / "b,c.png", picture(2, side=64))
    assert stamps_of(path) != before


def test_lists_of_images_in_parquet_and_json(tmp_path):
    images = [[{"bytes": picture(seed), "path": None} for seed in seeds] for seeds in ([0, 1], [2], [])]
    path = parquet(tmp_path / "a.parquet", {"images": images, "text": ["one", "two", "three"], "id": ["a", "b", "c"]})
    assert pairs_of(path) == [(picture(0), "one"), (picture(1), "one"), (picture(2), "two"), ("no_image", "three")]
    assert len({record.origin for record in records_of(path)}) == 4
    rows = [
        {"images": [A, B], "text": ["a dog", "a cat"]},
        {"images": [A, B], "text": "<__dj__image> a dog <|__dj__eoc|> <__dj__image> a cat <|__dj__eoc|>"},
        {"images": [{"src": A, "alt": "a dog"}, {"src": B, "alt": "a cat"}]},
    ]
    path = write(tmp_path / "a.jsonl", json_lines(rows))
    assert [len(record.captions) for record in records_of(path)] == [1] * 6
    assert [text for text, _ in cleaned_of(path)] == ["a dog", "a cat"] * 3


def test_a_row_cannot_multiply_itself_without_bound(tmp_path):
    path = write(tmp_path / "a.jsonl", json_lines([{"images": [A] * 5000, "text": "x" * 100_000}, {"url": B}]))
    assert [record.failure and record.failure.reason for record in records_of(path)] == ["row_too_long", None]


def test_quotes_that_are_escaped_with_a_backslash(tmp_path):
    captions = ['A sign says "Keep off" here', 'The rose "Peace", wet', 'A vase of 12"', '"Hi"\nshe said', 'a", b']
    lines = [f'{A},"' + caption.replace('"', '\\"') + '"\n' for caption in captions]
    path = write(tmp_path / "part-0.csv", "url,caption\n" + f"{B},plain\n" * 60 + "".join(lines) + f'{C},"C:\\dir\\"\n')
    assert pairs_of(path)[60:] == [*((A, caption) for caption in captions), (C, "C:\\dir\\")]
    assert pairs_of(write(path, f"{lines[1]}{B},plain\n")) == [(A, captions[1]), (B, "plain")]


@pytest.mark.parametrize("nothing", ["\\N", "NULL", "NaN", "NA", "None", "<NA>", "#N/A"])
def test_spellings_of_no_value(tmp_path, nothing):
    rows = [("url", "caption", "title", "lang", "id"), (A, nothing, "A red vase", nothing, nothing), [nothing] * 5]
    path = csv_of(tmp_path, *rows)
    assert pairs_of(path) == [(A, "A red vase"), ("no_image",)]
    assert notes_of(path)["no_value"] == {nothing: 8}
    assert (cleaned_of(path), records_of(path)[0].id) == ([("A red vase", "en")], None)


def test_na_stays_where_it_may_be_a_word(tmp_path):
    path = write(tmp_path / "a.csv", f'url,caption,label,country\n{A},"NA",,x\n{B},,None,NA\n')
    assert pairs_of(path) == [(A, "NA"), (B, "None")]
    assert json.loads(records_of(path)[1].extra) == {"country": "NA"}


def test_the_answers_in_a_conversation_are_its_captions(tmp_path):
    rows = [
        {"url": A, "talk": [{"from": "human", "value": "<image>\nWhat is it?"}, {"from": "gpt", "value": "A daisy"}]},
        {"url": B, "talk": [{"role": "assistant", "content": [{"type": "text", "text": "A rose"}]}]},
        {"url": C, "talk": [{"who": "nobody"}]},
    ]
    path = write(tmp_path / "a.jsonl", json_lines(rows))
    assert pairs_of(path, text_columns=["talk"]) == [(A, "A daisy"), (B, "A rose"), (C,)]
    assert notes_of(path, text_columns=["talk"])["columns_without_text"] == {"talk": 1}


@pytest.mark.parametrize("setting", ["text_columns", "url_column", "image_column", "lang_column", "id_column"])
def test_a_setting_that_names_nothing_is_an_error(tmp_path, setting):
    sidecars = {"0.jpg": picture(), "0.json": b'{"captions": "one"}'}
    sources = [
        csv_of(tmp_path, ("url", "captions"), (A, "one")),
        parquet(tmp_path / "a.parquet", {"price": [1], "captions": ["one"]}),
        folder_of(tmp_path / "folder", sidecars),
        write(tmp_path / "a.tar", tar_of(sidecars)),
    ]
    for source in sources:
        with pytest.raises(UsageError, match=f"source.{setting}: .*'captoins'; did you mean 'captions'"):
            splits_of(source, **{setting: ["captoins"] if setting == "text_columns" else "captoins"})


def test_a_setting_needs_to_fit_only_one_source_and_one_row(tmp_path):
    first = str(csv_of(tmp_path, ("url", "text"), (A, "one")))
    second = str(write(tmp_path / "b.jsonl", json_lines([{"url": B}] * 999 + [{"url": C, "rare": "two"}])))
    settings = SourceSettings(text_columns=["rare"])
    reading.check_settings([first, second], settings)
    (split,) = reading.plan(first, settings, checked=True)
    assert [record.captions[0].text for record in reading.read(split, settings)] == ["one"]
    with pytest.raises(UsageError, match="'rare'"):
        reading.check_settings([first], settings)

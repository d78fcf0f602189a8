"""Secrets, camera data and contacts: the rules on a table of records, and then everything that a job publishes."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pairloom
from pairloom.curation.dataset.privacy import without_private_data
from pairloom.curation.text.settings import TextSettings
from tests.curation.fetching.conftest import no_proxy_from_outside  # noqa: F401
from tests.curation.fetching.web import Site, picture, redirect, status
from tests.curation.sources.making import write
from tests.upkeep import files_of, in_this_process  # noqa: F401

URL = "https://a.test/1.jpg?token=hunter2"
EXIF = {"Image Make": "Canon", "GPS GPSLatitude": "[48, 51, 2917/100]"}


def public(extra, **settings):
    records = pa.table({"extra": [None, "{}", json.dumps(extra, ensure_ascii=False)]})
    once = without_private_data(records, TextSettings(**settings))
    assert without_private_data(once, TextSettings(**settings)) == once
    return json.loads(once["extra"][2].as_py())


@pytest.mark.parametrize(
    "private",
    [
        {"exif": json.dumps(EXIF)},
        {"EXIF:Make": "Canon"},
        {"exifData": {"271": "Canon"}},
        {"34853": {"2": [48, 51]}},
        {"latitude": 48.8584, "longitude": "2.2945", "altitude": 35},
        {"Lat": 48.8584, "Long": 2.2945},
        {"photo_lng": 2.2945},
        {"geoData": {"y": 48.8584}},
        {"GPSPosition": "48 deg 51' N"},
        {"location": "48.8584, 2.2945"},
        {"location": "48°51'30\"N 2°17'40\"E"},
        {"coordinates": [2.2945, 48.8584]},
        {"geometry": "POINT (2.2945 48.8584)"},
        {"Make": "Canon", "SerialNumber": "0123", "DateTimeOriginal": "2020:01:02 10:11:12"},
    ],
    ids=lambda private: next(iter(private)),
)
def test_camera_data_goes_at_any_depth(private):
    kept = {"licence": "CC BY"}
    assert public(private | kept, mask_contacts=False) == kept
    assert public({"meta": [{"photo": private | kept}]}) == {"meta": [{"photo": kept}]}
    assert public({"meta": json.dumps(private | kept)}) == {"meta": json.dumps(kept)}


def test_a_position_that_was_printed_into_a_string_goes():
    assert public({"meta": str({"latitude": 48.8584})}) == {"meta": "(removed)"}


def test_columns_that_only_look_private_stay():
    extra = {
        "Make": "Ford",
        "Model": "Ka",
        "gps": "yes",
        "has_gps": True,
        "lat": "Bellis perennis",
        "long": 12,
        "alt": "A car",
        "location": "Paris",
        "coordinates": [0.2512, 0.7531],
        "flat": 3,
        "geometry": "round",
        "sku": "212-555-0147",
        "isbn": "978-3-16-148410-0",
        "photo_id": 2125550147,
        "file": "logo@2x.png",
    }
    assert public(extra) == extra


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"title": ["By anna@a.test"]}, {"title": ["By [email]"]}),
        ({"note": "Flat\n+44 20 7946 0958"}, {"note": "Flat\n[phone]"}),
        ({"note": "电话：１３８００００００００"}, {"note": "电话：[phone]"}),
        ({"sellerPhone": "020 7946 0958"}, {"sellerPhone": "[phone]"}),
        ({"phone_number": 2125550147}, {"phone_number": "[phone]"}),
        ({"a@a.test": 1, "b@a.test": 2}, {"[email]": 1, "[email] 1": 2}),
    ],
)
def test_contacts_are_masked_like_captions(given, expected):
    assert public(given) == expected and public(given, mask_contacts=False) == given


def test_every_published_column_of_an_earlier_release_loses_its_secrets():
    row = dict.fromkeys(["source", "origin", "final_url", "id", "detail", "url", "unknown"], URL)
    row |= {"extra": json.dumps({"a": [URL]}), "captions": [{"text": f"See {URL}", "lang": "en", "kind": "alt"}]}
    plain = {"id": "anna@a.test", "captions": []}
    records = pa.concat_tables([pa.Table.from_pylist([row, row, plain, {}])] * 2).slice(1)
    scrubbed = without_private_data(records, TextSettings())
    assert scrubbed.schema == records.schema and scrubbed[1:3] == records[1:3]
    assert [name for name in row if "hunter2" in str(scrubbed[name].to_pylist())] == ["url", "unknown"]


def test_a_job_publishes_none_of_it(tmp_path):
    routes = {"/i?key=hunter2": picture(1), "/i?key=hunter3": picture(2), "/moved": redirect("/3.jpg?sig=hunter4")}
    with Site(routes | {"/gone?jwt=hunter5": status(404)}) as site:
        urls = [site.url + path for path in (*routes, "/gone?jwt=hunter5")]
        columns = {"url": urls, "id": urls, "caption": [f"A wall, seen at {url}" for url in urls]}
        pq.write_table(pa.table(columns | {"seller": ["hunter@a.test"] * 4}), tmp_path / "list.parquet")
        write(tmp_path / "photos/a.jpg", picture(4))
        write(tmp_path / "photos/a.json", json.dumps({"caption": "A wall", "exif": json.dumps(EXIF)}).encode())
        sources, settings = [tmp_path / "list.parquet", tmp_path / "photos"], {"fetch.allow_private": True}
        dataset = pairloom.curate(sources, tmp_path / "out", settings=settings | {"dedup.near": False}, workers=1)
    assert len(dataset) == 4 and len(dataset.ledger()["origin"].unique()) == 5
    for name, content in files_of(tmp_path / "out").items():
        if not name.startswith("staging/"):
            text = str(dataset.store.read_table(name).to_pylist() if name.endswith(".parquet") else content)
            assert "hunter" not in text and "GPSLatitude" not in text, name
    assert [pairloom.explain(tmp_path / "out", url)["pair_count"] for url in urls] == [1] * 4

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from pairloom.curation.dataset.paths import SourcePaths

PATHS = SourcePaths(["/home/a/photos", "/home/a/lists/x.csv", "/data", "s3://bucket/y", "zip://z.csv::/home/b/c.zip"])


def test_a_path_starts_at_its_source():
    expected = {
        "/home/a/photos/cats/1.jpg": "photos/cats/1.jpg",
        "/home/a/lists/x.csv#3": "x.csv#3",
        "/home/a/lists/images/1.jpg": "images/1.jpg",
        "/data/1.jpg": "data/1.jpg",
        "/etc/elsewhere/1.jpg": "1.jpg",
        "zip://z.csv::/home/b/c.zip#1": "zip://z.csv::c.zip#1",
        "https://example.org/home/a/1.jpg": "https://example.org/home/a/1.jpg",
    }
    assert {path: PATHS.short(path) for path in expected} == expected


def test_a_report_keeps_its_texts_and_its_sources_apart():
    report = {"text": "/r/cats", "detail": "no '/home/a/1.jpg'", "by": {"/x/0.tar": 1, "/y/0.tar": 2}}
    assert PATHS.short_inside(report) == {"text": "/r/cats", "detail": "no '1.jpg'", "by": {"0.tar": 1, "0.tar (2)": 2}}


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.none() | st.lists(st.sampled_from(["/", "/home/a", "/photos", "/data", "#1", "\n"])).map("".join)))
def test_a_column_is_shortened_as_its_values_are(paths):
    assert PATHS.short_column(pa.array(paths, pa.string())).to_pylist() == [at and PATHS.short(at) for at in paths]

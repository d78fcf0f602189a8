import json
from random import Random

import pyarrow as pa
import pytest

from pairloom.curation.fetching import spellings
from pairloom.curation.report.names import answers, spellings_of
from pairloom.curation.takedown.removals import Removal

URL = "https://example.org/a%20b/caf%C3%A9-2.jpg"
SAME = [
    "HTTPS://Example.ORG/a%20b/caf%C3%A9-2.jpg",
    "https://example.org:443/a%20b/caf%c3%a9-2.jpg",
    "https://example.org/a b/café%2D%32.jpg",
    "https://example.org/c/../a%20b/./café-2.jpg",
    "https://name:word@example.org/a%20b/café-2.jpg",
    f" {URL} \n",
    f"{URL}#top?x",
]
NEAR = [
    URL.replace("https", "http"),
    URL.replace("example", "www.example"),
    URL.replace(".org", ".org:8443"),
    URL.replace("jpg", "JPG"),
    URL.replace("b/", "b%2F"),
    f"{URL}?size=640",
    f"{URL}/",
]
OTHER = [URL.replace("example", "elsewhere"), URL.replace("-2", "-3"), URL.replace("a%20b/", "")]


def relation(name, stored, column="origin"):
    table = pa.table({"origin": ["row-1", "row-2"], "final_url": pa.nulls(2, pa.string())})
    table = table.set_column(table.column_names.index(column), column, [["/photos/2.jpg", stored]])
    answer = answers(table, {name: spellings_of(name)}, by_ending=False).get(name)
    found = "other" if not answer else "same" if answer.rows else "near"
    assert Removal(urls=(name,)).covers(table).to_pylist() == [False, found == "same"]
    return found


@pytest.mark.parametrize("column", ["origin", "final_url"])
def test_a_spelling_is_the_same_url_or_a_near_miss_whichever_side_has_it(column):
    for expected, urls in {"same": SAME, "near": NEAR, "other": OTHER}.items():
        assert {url: {relation(url, URL, column), relation(URL, url, column)} for url in urls} == {
            url: {expected} for url in urls
        }


def test_hosts_in_other_scripts_and_urls_without_a_path():
    assert relation("http://bücher.example?id=1", "http://xn--bcher-kva.example/?id=1") == "same"
    assert relation("http://example.org/show?id=1", "http://example.org/show?id=2") == "near"


def test_a_removal_that_was_stored_as_typed_still_blocks():
    stored = Removal.model_validate_json(json.dumps({"format": 1, "urls": [f"{SAME[0]}?token=abc#top"]}))
    assert stored.covers(pa.table({"origin": [f"{URL}?token=abc", f"{URL}?token=abd"]})).to_pylist() == [True, False]


def test_the_quick_ways_agree_with_parsing_every_url():
    draw, pieces = (
        Random(0),
        ["a", "B", "/", "/", ".", "..", "%41", "%2f", "%2e", "%", "é", "%C3%A9", " ", "?", "#", "=", ","],
    )
    sites = ["http://a.org", "http://a.org/", "HTTP://A.org:80/", "https://a.org/"]
    urls = [draw.choice(sites) + "".join(draw.choices(pieces, k=draw.randrange(6))) for _ in range(4000)]
    normal = list(map(spellings.normal_url, urls))
    assert normal == [spellings._parsed(url.strip()) for url in urls] == list(map(spellings.normal_url, normal))
    for wanted in (set(normal[::2]), *({url} for url in normal[:20])):
        found = spellings.UrlSet(wanted).holds(pa.chunked_array([urls])).to_pylist()
        assert [
            url for url, its, is_found in zip(urls, normal, found, strict=True) if is_found != (its in wanted)
        ] == []

"""`explain` and `takedown` read the parts that hold a name, however many others there are."""

import shutil
from collections import Counter
from pathlib import Path
from random import Random

import pyarrow as pa
import pytest

import pairloom
from pairloom.curation.core.store import Store
from pairloom.curation.dataset import name_index
from pairloom.curation.dataset.manifest import Part
from pairloom.curation.dataset.name_index import NameIndex, read_tiers
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.dataset.schemas import LEDGER, conformed
from pairloom.curation.report import explain
from pairloom.curation.report.name_hashes import hashes_for
from pairloom.curation.report.names import answers, spellings_of
from pairloom.pipelines.engine.engine import Engine, Runner
from pairloom.pipelines.engine.stage import Stage
from pairloom.pipelines.stages.index_names import chain_and_index
from pairloom.pipelines.stages.takedown import versions
from tests.drawing import rows, write_table
from tests.upkeep import in_this_process  # noqa: F401


def indexed(store, ledgers):
    parts = [
        Part(segments=[], pair_count=len(at), sample_count=0, captioned_count=0, ledger=store.put_table("tables", at))
        for at in ledgers
    ]
    with Engine(store, Runner(workers=1), "") as engine:
        chain_and_index(engine, parts, Stage("Listing", [Part.model_dump], total=0), others={})
    return parts


def ledger(number, size=100):
    names = [f"{number}-{row}" for row in range(size)]
    columns = {"origin": [f"https://shop.test/p/{at}.jpg" for at in names], "id": names, "position": range(size)}
    return conformed(pa.table(columns | {"key": [f"key-{at}" for at in names]}), LEDGER)


@pytest.fixture
def reads(monkeypatch):
    """The bytes read of each table and bucket."""
    counted, read_table, read_column = Counter(), Store.read_table, Store.read_column

    def whole(store, name, *more):
        counted[name] += Path(store.path(name)).stat().st_size
        return read_table(store, name, *more)

    def ranges(store, names, offsets, lengths):
        for name, length in zip(names.to_pylist(), lengths, strict=True):
            counted[name] += length
        return read_column(store, names, offsets, lengths)

    monkeypatch.setattr(Store, "read_table", whole)
    monkeypatch.setattr(Store, "read_column", ranges)
    return counted


@pytest.fixture(scope="module")
def curated(tmp_path_factory):
    """Two parts, and an index of them."""
    folder, settings = tmp_path_factory.mktemp("curated"), {"dedup.near": False, "publish.shard_samples": 2}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(name_index, "_FEW_TABLES", 0)
        for first in (0, 5):
            source = write_table(folder / f"{first}.parquet", rows(range(first, first + 5)))
            dataset = pairloom.curate(source, folder / "out", settings=settings, workers=1)
    return dataset


def test_explain_reads_as_much_of_200_parts_as_of_20(curated, tmp_path, reads):
    costs = []
    for count in (20, 200):
        parts = indexed(store := Store(tmp_path / str(count)), map(ledger, range(count)))
        dataset = Dataset(store, curated.manifest.model_copy(update={"parts": parts, "matches": []}))
        reads.clear()
        for name in ("https://SHOP.test/p/7-3.jpg#top", "7-3.jpg", "7-3", "key-7-3"):
            assert [pair["id"] for pair in explain.explain(dataset, name)["pairs"]] == ["7-3"]
        costs.append((len(reads), reads.total()))
    (few_files, few_bytes), (many_files, many_bytes) = costs
    assert few_files == many_files == 2 and many_bytes < 1.2 * few_bytes


def spelled(random, number):
    site = random.choice(["https://a.test", "HTTP://www.A.test:80", "https://b.test", "/photos", "", "zip://x"])
    file = random.choice(["{}.jpg", "Café {}.JPG", "caf%C3%A9%20{}.jpg", "{}/", "x/../{}.jpg", "%3{}.jpg", "?{}"])
    return f"{site}/{file.format(number)}{random.choice(['', '', '?size=2', '#top', ' '])}"


def test_the_index_rules_out_no_table_that_a_search_would_find(tmp_path, monkeypatch):
    monkeypatch.setattr(name_index, "_BUCKET_ROWS", 50)
    random, store = Random(0), Store(tmp_path)
    tables = [
        conformed(pa.table({at: [spelled(random, n % 10) for _ in range(4)] for at in ("origin", "final_url")}), LEDGER)
        for n in range(30)
    ]
    paths, index = [part.ledger.path for part in indexed(store, tables)], NameIndex(store)
    found = spared = 0
    for name in (spelled(random, n % 10).removeprefix("/") for n in range(40)):
        for by_ending in (False, True):
            wanted = {name: spellings_of(name)}
            likely = index.narrowed(paths, hashes_for(wanted, by_ending=by_ending))
            holders = {
                at for at, table in zip(paths, tables, strict=True) if answers(table, wanted, by_ending=by_ending)
            }
            assert holders <= set(likely), name
            found, spared = found + len(holders), spared + len(paths) - len(likely)
    assert found > 40 and spared > 1500


def test_tiers_stay_few_and_a_damaged_one_is_passed_over(tmp_path):
    store, wanted = Store(tmp_path), hashes_for({"3-0": ["3-0"]}, by_ending=False)
    paths = [
        part.ledger.path for job in range(6) for part in indexed(store, (ledger(9 * job + n, 2) for n in range(9)))
    ]
    tiers = read_tiers(store)
    assert len(tiers) <= 2 and {name for tier in tiers for name in tier.files} == store.sizes("names").keys()
    assert NameIndex(store).narrowed(paths, wanted) == [paths[3]]
    for name in max(tiers, key=lambda tier: tier.rows).files:
        whole = store.read(name)
        for damaged in (bytes(len(whole)), whole[:20], whole[:200] + bytes(len(whole) - 200)):
            store.write(name, damaged)
            assert paths[3] in NameIndex(store).narrowed(paths, wanted)
        store.write(name, whole)


def test_a_takedown_reads_one_ledger_and_counts_as_a_full_count_does(curated, tmp_path, reads, monkeypatch):
    out, other = (shutil.copytree(curated.url, tmp_path / name) for name in ("out", "other"))
    assert len(curated.shards) == 2 and pairloom.takedown(out, "row-7", workers=1)["pairs"] == 2
    after = pairloom.open_dataset(out)
    untouched = [part for part in after.manifest.parts if part in curated.manifest.parts]
    assert len(untouched) == 1 and not any(part.ledger.path in reads for part in untouched)

    monkeypatch.setattr(versions, "recounted", lambda *_: None)
    pairloom.takedown(other, "row-7", workers=1)
    assert after.report() == pairloom.open_dataset(other).report() != curated.report()
    pairloom.gc(out, keep=1, staging=True)
    assert len(read_tiers(after.store)) == 1

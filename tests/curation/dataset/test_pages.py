import random

import pytest

import pairloom
from pairloom.curation.core.store import Store
from pairloom.curation.dataset import pages
from pairloom.curation.dataset.manifest import pages_of
from pairloom.curation.dataset.verify import problems
from tests.drawing import rows, write_table
from tests.upkeep import in_this_process  # noqa: F401


def drawn(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice([None, 1.5, "$pages", {"$pages": 3}, rng.randrange(99)])
    values = [drawn(rng, depth - 1) for _ in range(rng.choice([0, 2, 12]))]
    return rng.choice([values, {f"é{rng.random()}": value for value in values}])


@pytest.mark.parametrize("seed", range(4))
def test_any_document_comes_back_in_its_order(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(pages, "ENTRIES_PER_PAGE", 4)
    store, document, read = Store(tmp_path), {"all": [drawn(random.Random(seed), 3), *range(9)]}, set()
    assert repr(pages.read_pages(store, pages.store_pages(store, document), read)) == repr(document)
    assert read == set(store.names(pages.FOLDER))


def test_a_few_changes_write_a_few_pages(tmp_path):
    store, parts = Store(tmp_path), [{"ledger": number} for number in range(10_000)]
    pages.store_pages(store, {"parts": parts})
    before = len(store.names(pages.FOLDER))
    pages.store_pages(store, {"parts": [*parts[:70], *parts[71:5000], "new", *parts[5000:], "last"]})
    assert before > 20 and len(store.names(pages.FOLDER)) <= before + 6


def test_gc_keeps_the_pages_of_kept_versions_and_damage_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "ENTRIES_PER_PAGE", 2)
    settings, out = {"dedup.near": False}, tmp_path / "out"
    for number in range(2):
        dataset = pairloom.curate(
            write_table(tmp_path / f"{number}.parquet", rows([number])), out, settings=settings, workers=1
        )
    first, second = (pages_of(dataset.store, version) for version in (1, 2))
    pairloom.gc(out, keep=1)
    assert first & second and first - second and set(dataset.store.names(pages.FOLDER)) == second
    assert pairloom.open_dataset(out).manifest == dataset.manifest and problems(dataset) == []
    (out / min(second)).write_text("[]")
    with pytest.raises(pairloom.PairloomError, match=f"{min(second)} is damaged"):
        pairloom.open_dataset(out)

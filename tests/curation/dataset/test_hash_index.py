import random

import pyarrow as pa
import pytest

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.store import Store
from pairloom.curation.dataset import hash_index
from pairloom.curation.dataset.hash_index import HashRun, first_bits, hashes_of, names_of


def extended(store, runs, entries, estimate):
    kept, merged, run = hash_index.planned_run(runs, estimate)
    texts, names = zip(*entries, strict=True)
    table = pa.table({"hash": hashes_of(pa.array(texts)), "name": names})
    numbers = first_bits(table["hash"].to_numpy(), run.file_bits)
    files = {
        n: hash_index.write_file(store, run, n, merged, table.filter(numbers == n)) for n in range(1 << run.file_bits)
    }
    return [*kept, HashRun(entries=run.entries, files=files)]


@pytest.mark.parametrize("seed", range(3))
def test_it_answers_as_a_set_does_however_its_runs_were_merged(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(hash_index, "ENTRIES_PER_FILE", 200)
    monkeypatch.setattr(hash_index, "ENTRIES_PER_SLOT", 4)
    rng, store, runs, known, most_runs = random.Random(seed), Store(tmp_path), [], set(), 0
    for size in [900, *rng.choices([1, 3, 20, 150], k=12)]:
        entries = [(str(rng.randrange(3000)), digest(rng.randrange(500))) for _ in range(size)]
        runs = extended(store, runs, entries, size * rng.choice([1, 1, 2]))
        known.update(entries)
        asked = {str(rng.randrange(3000)) for _ in range(rng.choice([1, 30]))} | {entries[0][0]}
        found = names_of(store, runs, hashes_of(pa.array(asked)))
        assert found == sorted({name for text, name in known if text in asked})
        most_runs = max(most_runs, len(runs))
    assert 1 < most_runs <= 6


def test_a_question_reads_one_slot_and_damage_is_no_answer(tmp_path, monkeypatch):
    store, asked = Store(tmp_path), hashes_of(pa.array(["7"]))
    [run] = extended(store, [], [(str(n), digest(n)) for n in range(20_000)], 20_000)
    lengths, read_ranges = [], store.read_ranges
    monkeypatch.setattr(store, "read_ranges", lambda at: (lengths.extend(n for *_, n in at), read_ranges(at))[1])
    assert names_of(store, [run], asked) == [digest(7)] and sum(lengths) < 4000

    file = tmp_path / run.files[0]
    file.write_bytes(bytes(file.stat().st_size))
    with pytest.raises(PairloomError, match="is damaged"):
        names_of(store, [run], asked)

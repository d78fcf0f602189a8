"""How the scorers share a dataset out, and each batch among the ranks."""

import pyarrow.parquet as pq
import pytest

import pairloom
from pairloom.curation.selection.local import LocalScorers
from pairloom.curation.selection.plan import ScoringJob, plan_scoring
from pairloom.curation.selection.receiver import Receiver
from pairloom.curation.selection.settings import SelectionSettings
from tests import drawing
from tests.upkeep import in_this_process  # noqa: F401


def plan_for(dataset, batch_size, **settings):
    settings = SelectionSettings(**settings)
    return plan_scoring(
        ScoringJob(datasets=[dataset], settings=settings, batch_size=batch_size, steps=30, ranks=2, seed=0)
    )


def two_ranks_batches(plan):
    receivers = [Receiver(plan, rank) for rank in range(2)]
    scorers = [LocalScorers(plan, receiver) for receiver in receivers]
    for step in range(1, plan.job.steps + 1):
        if plan.job.settings.needs_scorers:
            yield [each.request(step)() for each in scorers]
        else:
            yield [receiver.unaided(step) for receiver in receivers]


def keys_of(batches):
    return [key for ranks in batches for batch in ranks for key in batch.pairs["sample"].to_pylist()]


def test_one_shard_is_split_by_sample_among_eight_scorers_and_two_ranks(embedded):
    part = embedded.manifest.parts[0]
    dataset = pairloom.Dataset(embedded.store, embedded.manifest.model_copy(update={"parts": [part]}))
    batches = list(two_ranks_batches(plan_for(dataset, 16, policy="easy_reference", gain=0, scorers=8)))
    assert all(
        [len(batch.jpegs) for batch in ranks] == [8, 8] and len(set(keys_of([ranks]))) == 16 for ranks in batches
    )
    assert len(set(keys_of(batches))) == part.sample_count
    with pytest.raises(pairloom.UsageError, match="scorers=8 is more than batch_size=4"):
        plan_for(dataset, 4, policy="static", scorers=8)


def test_1003_rows_in_uneven_shards_give_full_batches_and_a_counted_remainder(tmp_path):
    sources = [
        drawing.write_table(tmp_path / f"{seeds.start}.parquet", drawing.rows(seeds))
        for seeds in (range(700), range(700, 990), range(990, 1003))
    ]
    settings = {"dedup.near": False, "publish.shard_samples": 150}
    dataset = pairloom.curate(sources, tmp_path / "dataset", settings=settings, workers=1)
    assert len(dataset) == 1003 and len({part.sample_count for part in dataset.manifest.parts}) > 1
    batches = list(two_ranks_batches(plan_for(dataset, 64, policy="uniform")))
    assert {len(batch.jpegs) for ranks in batches for batch in ranks} == {32}
    for epoch in (batches[:15], batches[15:]):
        assert len(set(keys_of(epoch))) == 960
        assert [first.left_over for first, _ in epoch] == [0] * 14 + [43]
    assert set(keys_of(batches[:15])) != set(keys_of(batches[15:]))


@pytest.mark.parametrize(("policy", "reads_embeddings"), [("easy_reference", False), ("learnability", True)])
def test_the_survey_reads_embeddings_only_for_a_screen(embedded, monkeypatch, policy, reads_embeddings):
    read, columns = pq.ParquetFile.read, []

    def watched(file, **options):
        columns.extend(options["columns"] or ())
        return read(file, **options)

    monkeypatch.setattr(pq.ParquetFile, "read", watched)
    assert plan_for(embedded, 16, policy=policy).mixture.names == ("de", "en")
    assert ("image_embedding" in columns) == reads_embeddings

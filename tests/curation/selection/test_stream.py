from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pairloom.curation.core.errors import UsageError
from pairloom.curation.selection import order
from pairloom.curation.selection.lanes import Lanes
from pairloom.curation.selection.order import Order, Supply
from pairloom.curation.selection.plan import ScoringJob, plan_scoring
from pairloom.curation.selection.pools import Pool
from pairloom.curation.selection.samples import Samples
from pairloom.curation.selection.settings import SelectionSettings
from pairloom.curation.selection.shares import Span, portions, split_samples


def super_batches(dataset, batch_size, seed=0, **settings):
    """A function from a step to each lane's pairs and embeddings."""
    selection = SelectionSettings(**{"policy": "easy_reference", "hold_languages": False} | settings)
    plan = plan_scoring(
        ScoringJob(datasets=[dataset], settings=selection, batch_size=batch_size, steps=40, ranks=1, seed=seed)
    )
    lanes = Lanes(plan, with_embeddings=True)
    return lambda step: [lanes.shortlist(step, lane).offer for lane in range(len(plan.candidates))]


def offered(offers, step, column="sample"):
    return [value for offer in offers(step) for value in offer.pairs[column].to_pylist()]


def shrink_windows(patch):
    for name, value in {"RUN_BYTES": 40_000, "WINDOW_RUNS": 4, "GROUP_SAMPLES": 90}.items():
        patch.setattr(order, name, value)
    patch.setattr(order, "_LEAST_WINDOW_STEPS", 2)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(sizes=st.lists(st.integers(1, 90), min_size=1, max_size=9), data=st.data())
def test_a_pass_offers_no_sample_twice_and_a_ranks_rows_lie_in_one_piece_of_a_window(embedded, sizes, data):
    per_step = data.draw(st.integers(1, min(48, sum(sizes))))
    rows = portions(per_step, data.draw(st.integers(1, min(3, per_step))))
    supply = Supply(Pool(embedded, [Span(part, 0, size) for part, size in enumerate(sizes)]), rows)
    first, seen = 1 + data.draw(st.integers(0, 2)) * supply.steps_per_pass, []
    with pytest.MonkeyPatch.context() as patch:
        shrink_windows(patch)
        orders = [Order(supply, lane, [0]) for lane in range(len(rows))]
    for lane, its_order in enumerate(orders):
        for step in range(first, first + supply.steps_per_pass):
            window = its_order.window(step)
            named = [(span.part, row) for span in window.spans for row in range(span.size)]
            seen += [named[sample] for sample in window.samples[window.places[:, step - window.steps.start]]]
            for size in (size for size in range(4, per_step) if per_step % size == 0):
                for start in range(-sum(rows[:lane]) % size, rows[lane], size):
                    own = window.places[start : start + size]
                    assert own.max() - own.min() + 1 == own.size
    assert len(set(seen)) == len(seen) == sum(sizes) - supply.left_over(supply.steps_per_pass)


@pytest.mark.parametrize("small_windows", [True, False])
@pytest.mark.parametrize("scorers", [1, 3, 7])
def test_super_batches_are_full_and_hold_no_image_twice(embedded, monkeypatch, scorers, small_windows):
    if small_windows:
        shrink_windows(monkeypatch)
    offers, seen = super_batches(embedded, 23, scorers=scorers), Counter()
    for step in range(1, 41):
        keys = offered(offers, step)
        assert len(set(keys)) == len(keys) == 46
        seen.update(keys)
    assert len(seen) == 200


def test_a_pass_offers_each_sample_once_and_the_next_is_shuffled_anew(embedded):
    offers = super_batches(embedded, 25)
    first, second = ([key for step in steps for key in offered(offers, step)] for steps in (range(1, 5), range(5, 9)))
    assert sorted(first) == sorted(second) == sorted(embedded.samples()["sample"].to_pylist())
    assert first != second


def test_neighbours_in_a_shard_meet_in_a_batch_about_as_often_as_in_a_full_shuffle(embedded):
    rows = {key: row for row, key in enumerate(embedded.samples()["sample"].to_pylist())}
    offers = super_batches(embedded, 16, policy="uniform")
    met = sum((np.diff(sorted(map(rows.get, offered(offers, step)))) == 1).sum() for step in range(1, 201))
    assert 0.6 < met / (200 * 16 * 15 / 200) < 1.1


def test_each_window_draws_evenly_from_data_that_come_sorted(embedded):
    supply = Supply(Pool(embedded, [Span(part, 0, 10_000) for part in range(100)]), [256])
    its_order = Order(supply, 0, [0])
    windows = [its_order.window(step) for step in range(1, supply.steps_per_pass, 200)]
    parts = [np.array([span.part for span in window.spans])[window.samples // 10_000] for window in windows]
    assert np.std([np.mean(found < 30) for found in parts]) < 0.08, "a plain shuffle of ten parts gives 0.14"


def test_an_offer_depends_on_seed_and_step_alone(embedded):
    in_order = super_batches(embedded, 16)
    texts = [offered(in_order, step, "text") for step in range(1, 20)]
    assert offered(super_batches(embedded, 16), 19, "text") == texts[-1]
    assert offered(super_batches(embedded, 16, seed=1), 19, "text") != texts[-1]


def test_cached_embeddings_belong_to_the_offered_texts(embedded):
    [offer] = super_batches(embedded, 32)(3)
    np.testing.assert_allclose(offer.reference.cosines(), offer.pairs["reference_score"], atol=1e-6)


def test_samples_offer_their_texts_as_the_mixture_wants(embedded):
    samples = Samples(
        embedded, split_samples(embedded, SelectionSettings())[0], SelectionSettings(languages=("en=0.9",))
    )
    langs = samples.offer(np.arange(1000) % 200, np.random.default_rng(0)).pairs["lang"].to_pylist()
    assert langs.count("en") / len(langs) == pytest.approx(0.9, abs=0.03)


def test_batch_larger_than_the_dataset_is_refused_with_the_numbers(embedded):
    assert len(offered(super_batches(embedded, 150), 1)) == 200
    with pytest.raises(UsageError, match=r"batch_size=201.*only 200"):
        super_batches(embedded, 201)


def test_held_out_samples_are_never_offered(embedded):
    spans = split_samples(embedded, SelectionSettings(held_out=37))[1]
    samples = Samples(embedded, spans, SelectionSettings())
    held = set(samples.addresses(np.arange(len(samples)))["sample"].to_pylist())
    offers = super_batches(embedded, 20, held_out=37, scorers=3)
    seen = {key for step in range(1, 41) for key in offered(offers, step)}
    assert (len(held), len(seen), held & seen) == (37, 163, set())
    assert len(spans) > 1

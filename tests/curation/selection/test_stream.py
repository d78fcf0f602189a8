from collections import Counter

import numpy as np
import pytest

from pairloom.curation.core.errors import UsageError
from pairloom.curation.selection import stream
from pairloom.curation.selection.settings import SelectionSettings
from pairloom.curation.selection.shares import check_size, shares_of, split_samples
from pairloom.curation.selection.stream import Stream
from pairloom.curation.selection.window import Window


def streams(dataset, batch_size, seed=0, **settings):
    settings = SelectionSettings(**settings)
    check_size(dataset, settings, batch_size)
    shares = shares_of(dataset, settings, settings.super_batch(batch_size))
    return [Stream(dataset, share, settings, seed) for share in shares]


def offered(scorers, step, column="sample"):
    return [value for scorer in scorers for value in scorer.offer(step).pairs[column].to_pylist()]


@pytest.mark.parametrize("window", [60, 100_000])
@pytest.mark.parametrize("scorers", [1, 3, 7])
def test_super_batches_are_full_and_hold_no_image_twice(embedded, monkeypatch, scorers, window):
    monkeypatch.setattr(stream, "WINDOW_SAMPLES", window)
    all_streams, seen = streams(embedded, 23, scorers=scorers), Counter()
    for step in range(1, 41):
        keys = offered(all_streams, step)
        assert len(set(keys)) == len(keys) == 46
        seen.update(keys)
    assert len(seen) == 200


def test_an_epoch_offers_each_sample_once_and_the_next_is_shuffled_anew(embedded):
    scorers = streams(embedded, 25)
    first, second = ([key for step in steps for key in offered(scorers, step)] for steps in (range(1, 5), range(5, 9)))
    assert sorted(first) == sorted(second) == sorted(embedded.samples()["sample"].to_pylist())
    assert first != second


def test_an_offer_depends_on_seed_and_step_alone(embedded):
    in_order = streams(embedded, 16)
    texts = [offered(in_order, step, "text") for step in range(1, 20)]
    assert offered(streams(embedded, 16), 19, "text") == texts[-1]
    assert offered(streams(embedded, 16, seed=1), 19, "text") != texts[-1]


def test_cached_embeddings_belong_to_the_offered_texts(embedded):
    offer = streams(embedded, 32)[0].offer(3)
    np.testing.assert_allclose(offer.reference.cosines(), offer.pairs["reference_score"], atol=1e-6)


def test_samples_offer_their_texts_as_the_mixture_wants(embedded):
    scorers = streams(embedded, 50, languages=("en=0.9",))
    langs = [lang for step in range(1, 21) for lang in offered(scorers, step, "lang")]
    assert langs.count("en") / len(langs) == pytest.approx(0.9, abs=0.03)


def test_batch_larger_than_the_dataset_is_refused_with_the_numbers(embedded):
    assert len(offered(streams(embedded, 150), 1)) == 200
    with pytest.raises(UsageError, match=r"batch_size=201.*only 200"):
        streams(embedded, 201)


def test_held_out_samples_are_never_offered(embedded):
    spans = split_samples(embedded, SelectionSettings(held_out=37))[1]
    window = Window(embedded, spans, SelectionSettings())
    held = set(window.offer(np.arange(len(window)), np.random.default_rng(0)).pairs["sample"].to_pylist())
    scorers = streams(embedded, 20, held_out=37, scorers=3)
    seen = {key for step in range(1, 41) for key in offered(scorers, step)}
    assert (len(held), len(seen), held & seen) == (37, 163, set())
    assert len(spans) > 1

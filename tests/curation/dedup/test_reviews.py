from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.curation.core.store import Store
from pairloom.curation.dedup.matches import match_row
from pairloom.curation.dedup.reviews import Contender, Overrides, Review, read_reviews, record_review

KEYS = "abcdef"


def test_the_latest_review_of_a_pair_wins(tmp_path):
    store = Store(tmp_path)
    record_review(store, "a", "b", True, "first")
    record_review(store, "a", "c", True, "second")
    record_review(store, "b", "a", False, "third")
    assert [(review.who, review.same) for review in read_reviews(store)] == [("second", True), ("third", False)]
    with pytest.raises(UsageError):
        record_review(store, "a", "a", False, "fourth")
    store.write("reviews/broken.json", b"{")
    with pytest.raises(PairloomError, match="damaged"):
        read_reviews(store)


def applied(reviews, survivors):
    samples = {key: Contender(False, 0, key, "home") for key in KEYS}
    matches = [
        match_row((key, "home"), "merged", "near_duplicate", {}, (other, "home"))
        for key, other in survivors.items()
        if key != other
    ]
    rows = Overrides(reviews, samples, survivors).apply("home", matches)
    assert len({row["key"] for row in rows}) == len(rows)
    return dict(zip(KEYS, KEYS, strict=True)) | {row["key"]: row["other"] for row in rows}


@settings(derandomize=True, database=None, max_examples=300)
@given(st.dictionaries(st.frozensets(st.sampled_from(KEYS), min_size=2, max_size=2), st.booleans(), max_size=6))
def test_reviews_part_what_they_say_leave_no_chains_and_settle_at_once(decisions):
    when = datetime(2030, 1, 1, tzinfo=UTC)
    reviews = [
        Review(first=min(pair), second=max(pair), same=same, who="", when=when) for pair, same in decisions.items()
    ]
    survivors = applied(reviews, dict(zip(KEYS, "aaaddf", strict=True)))
    assert all(survivors[sample] == sample for sample in survivors.values())
    assert all(survivors[review.first] != survivors[review.second] for review in reviews if not review.same)
    if all(decisions.values()):
        assert all(survivors[review.first] == survivors[review.second] for review in reviews)
    assert applied(reviews, survivors) == survivors

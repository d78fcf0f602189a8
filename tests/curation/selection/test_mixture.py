import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pairloom.curation.core.config import resolve
from pairloom.curation.core.errors import UsageError
from pairloom.curation.selection.mixture import Mixture, best_within_quotas
from pairloom.curation.selection.settings import SelectionSettings


@settings(derandomize=True, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 2)), min_size=1, max_size=30), st.data())
def test_quotas_are_filled_with_the_best_and_shortfalls_by_the_rest(rows, data):
    merit, groups = np.array(rows).T
    size = data.draw(st.integers(1, len(rows)))
    quotas = Mixture(("a", "b"), (0.5, 0.3, 0.2)).quotas(groups, size, np.random.default_rng(size))
    ranked = sorted(range(len(rows)), key=lambda row: -merit[row])
    own = [row for group in range(3) for row in [row for row in ranked if groups[row] == group][: quotas[0, group]]]
    expected = own + [row for row in ranked if row not in own][: size - len(own)]
    assert quotas.sum() == size
    assert sorted(best_within_quotas(merit, groups, quotas)) == sorted(expected)


def test_a_share_too_small_for_one_pair_is_right_on_average():
    mixture, rng = Mixture(("en",), (0.97, 0.03)), np.random.default_rng(0)
    assert np.mean([mixture.quotas(None, 8, rng)[0, 1] for _ in range(3000)]) == pytest.approx(0.24, abs=0.02)


def test_a_language_that_the_data_lacks_leaves_its_share_to_the_others():
    asked = resolve(SelectionSettings, {"languages": "EN = 0.6, fr=.2"})
    assert Mixture.of(asked, ["en", "ja"]).shares == pytest.approx((0.75, 0, 0.25))
    assert Mixture.of(SelectionSettings(languages=("en=1",)), ["ja"]) == Mixture()


@pytest.mark.parametrize("languages", ["en", "en=90", "en=0.6,de=0.6", "en=0.2,en=0.2", "english=0.5", "en=-1"])
def test_a_mixture_that_cannot_be_is_refused(languages):
    with pytest.raises(UsageError, match="languages="):
        resolve(SelectionSettings, {"languages": languages})

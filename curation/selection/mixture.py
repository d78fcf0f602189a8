"""Quotas by language, so that a reference which reads one language best does not crowd out the others."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.selection.settings import SelectionSettings

# Rarer languages share one quota: with a pair or two on offer, a quota of their own would leave nothing to choose.
_LEAST_OWN_SHARE = 0.02


@dataclass(frozen=True)
class Mixture:
    """A group for each named language, and a last one for all others."""

    names: tuple[str, ...] = ()
    shares: tuple[float, ...] | None = None
    """Of each group. None keeps the shares that are on offer."""

    @classmethod
    def asked_for(cls, settings: SelectionSettings) -> Self:
        if not (shares := settings.language_shares):
            return cls()
        return cls(tuple(shares), (*shares.values(), max(0.0, 1 - sum(shares.values()))))

    @classmethod
    def of(cls, settings: SelectionSettings, offered_langs: Sequence[str]) -> Self:
        """A group that the data lacks leaves its share to the others."""
        asked = cls.asked_for(settings)
        if asked.shares:
            present = np.array(asked.shares) * (asked.counts(asked.groups(pa.array(offered_langs))) > 0)
            return cls(asked.names, tuple(present / present.sum())) if present.any() else cls()
        if not settings.hold_languages or settings.policy == "uniform":
            return cls()
        least = _LEAST_OWN_SHARE * len(offered_langs)
        return cls(tuple(sorted(lang for lang, count in Counter(offered_langs).items() if count >= least)))

    def groups(self, langs: pa.Array | pa.ChunkedArray) -> np.ndarray:
        return pc.index_in(langs, pa.array(self.names, pa.string())).fill_null(len(self.names)).to_numpy()

    def counts(self, groups: np.ndarray) -> np.ndarray:
        return np.bincount(groups, minlength=len(self.names) + 1)

    def quotas(self, offered_groups: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
        """They add up to `size`, and are rounded at random so that each is right on average."""
        if not self.names:
            return np.array([size])
        totals = np.cumsum(self.shares or self.counts(offered_groups))
        return np.diff(np.r_[0, np.floor(totals / totals[-1] * size + rng.random())]).astype(np.int64)


def best_within_quotas(merit: np.ndarray, groups: np.ndarray, quotas: np.ndarray) -> np.ndarray:
    """Rows, best first and ties in order. Where a group is short, the best of the others stand in."""
    order = np.argsort(-merit, kind="stable")
    within = np.zeros(len(order), bool)
    for group, quota in enumerate(quotas):
        within[np.flatnonzero(groups[order] == group)[:quota]] = True
    within[np.flatnonzero(~within)[: quotas.sum() - within.sum()]] = True
    return order[within]

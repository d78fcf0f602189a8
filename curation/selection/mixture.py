"""Quotas by pool and language, so that a reference which reads one language best does not crowd out the others."""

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
_FITTING_ROUNDS = 30


@dataclass(frozen=True)
class Mixture:
    """A group for each named language, and a last one for all others."""

    names: tuple[str, ...] = ()
    shares: tuple[float, ...] | None = None
    """Of each group. None keeps the shares that are on offer."""

    pools: tuple[float, ...] = (1.0,)
    """Each pool's share. They hold even where the languages' then cannot."""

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
            present = np.array(asked.shares) * (asked.counts(asked.groups(pa.array(offered_langs)))[0] > 0)
            return cls(asked.names, tuple(present / present.sum())) if present.any() else cls()
        if not settings.hold_languages or settings.policy == "uniform":
            return cls()
        least = _LEAST_OWN_SHARE * len(offered_langs)
        return cls(tuple(sorted(lang for lang, count in Counter(offered_langs).items() if count >= least)))

    def groups(self, langs: pa.Array | pa.ChunkedArray) -> np.ndarray:
        return pc.index_in(langs, pa.array(self.names, pa.string())).fill_null(len(self.names)).to_numpy()

    def cells(self, pairs: pa.Table) -> np.ndarray:
        """A cell is one group in one pool."""
        return pairs["pool"].to_numpy() * (len(self.names) + 1) + self.groups(pairs["lang"])

    def counts(self, cells: np.ndarray) -> np.ndarray:
        """With a row for each pool."""
        return np.bincount(cells, minlength=len(self.pools) * (len(self.names) + 1)).reshape(len(self.pools), -1)

    def wanted(self, offered_cells: np.ndarray) -> np.ndarray:
        """Each cell's share: as near to the offer's as the shares of the groups and the pools allow."""
        if self.shares and len(self.pools) == 1:
            return np.array([self.shares])
        # Nothing is quite 0, so that a pool keeps its share even if none of its languages has one.
        fitted = self.counts(offered_cells) + 1e-9
        for _ in range(_FITTING_ROUNDS if self.shares else 1):
            if self.shares:
                fitted *= np.maximum(self.shares, 1e-6) / fitted.sum(0).clip(1e-3)
            fitted *= np.array(self.pools)[:, None] / fitted.sum(1, keepdims=True)
        return fitted

    def quotas(self, offered_cells: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
        """They add up to `size`, and are rounded at random so that each is right on average."""
        totals = np.cumsum(wanted := self.wanted(offered_cells))
        return np.diff(np.r_[0, np.floor(totals / totals[-1] * size + rng.random())]).astype(int).reshape(wanted.shape)


def best_within_quotas(merit: np.ndarray, cells: np.ndarray, quotas: np.ndarray) -> np.ndarray:
    """Rows, best first and ties in order. Where a cell is short, the best of its pool stand in, and then any."""
    contenders, quotas = _contenders(merit, cells, quotas.ravel()), np.atleast_2d(quotas)
    order = contenders[np.argsort(-merit[contenders], kind="stable")]
    within, cells = np.zeros(len(order), bool), cells[order]
    levels = (cells, quotas.ravel()), (cells // quotas.shape[1], quotas.sum(1)), (cells * 0, [quotas.sum()])
    for owners, its_quotas in levels:
        for owner, quota in enumerate(its_quotas):
            is_its = owners == owner
            within[np.flatnonzero(is_its & ~within)[: quota - np.count_nonzero(is_its & within)]] = True
    return order[within]


def _contenders(merit: np.ndarray, cells: np.ndarray, quotas: np.ndarray) -> np.ndarray:
    """Spares sorting all rows, unless a cell is short."""
    is_contender = np.zeros(len(merit), bool)
    for cell in np.flatnonzero(quotas):
        if len(rows := np.flatnonzero(cells == cell)) < quotas[cell]:
            return np.arange(len(merit))
        is_contender[rows] = merit[rows] >= np.partition(merit[rows], -quotas[cell])[-quotas[cell]]
    return np.flatnonzero(is_contender)

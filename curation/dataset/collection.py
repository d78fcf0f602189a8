"""Deletes what no kept version needs. A shard goes only once no retired pack leads to it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

from pairloom.curation.core.store import Store
from pairloom.curation.dataset import garbage
from pairloom.curation.dataset.carried import carried_files
from pairloom.curation.dataset.forwarding import files_of, forwarding_path, is_remainder
from pairloom.curation.dataset.manifest import Manifest
from pairloom.curation.dataset.retiring import Survivors, redirect, unless_disk_is_full


class Freed(NamedTuple):
    files: int
    bytes: int
    """Less those of the images that went back into staging."""


@dataclass(frozen=True)
class Collection:
    store: Store
    survivors: Survivors
    sizes: dict[str, int]
    """Of every file to delete."""
    leading: dict[str, list[str]]
    """For the shards among them, the retired packs that lead there."""

    @classmethod
    def of(cls, store: Store, kept: Sequence[Manifest], *, staging: bool) -> Self:
        sizes = garbage.unpublished(store, kept) | garbage.unused_staging(store, kept, everything=staging)
        if not staging:
            sizes = {name: sizes[name] for name in sorted(sizes.keys() - carried_files(store, kept[-1]))}
        retired = [pack for pack in garbage.retired_packs(store) if forwarding_path(pack) not in sizes]
        survivors, leading, remainders = Survivors.of(kept), defaultdict[str, list[str]](list), set[str]()
        for pack, files in zip(retired, store.for_each(partial(files_of, store), retired), strict=True):
            remainders.update(filter(is_remainder, files))
            for shard in survivors.leaving(files):
                leading[shard].append(pack)
        return cls(store, survivors, sizes | garbage.unnamed_remainders(store, remainders), dict(leading))

    def estimate(self) -> Freed:
        packs = sorted({pack for packs in self.leading.values() for pack in packs})
        return Freed(len(self.sizes), sum(self.sizes.values()) - self._redirect(packs, dry_run=True))

    def carry_out(self) -> Freed:
        """The caller holds the exclusive lock, and has deleted the other versions' manifests."""
        # What takes no writing goes first, and then one shard at a time, so that little free space is enough.
        removed, rescued = [name for name in self.sizes if name not in self.leading], 0
        garbage.remove(self.store, removed)
        with unless_disk_is_full("Some old shards stay"):
            for shard, packs in self.leading.items():
                rescued += self._redirect(packs, dry_run=False)
                self.store.remove_files([shard])
                removed += [shard] * (shard in self.sizes)
        return Freed(len(removed), sum(self.sizes[name] for name in removed) - rescued)

    def _redirect(self, packs: Sequence[str], *, dry_run: bool) -> int:
        results = self.store.for_each(lambda pack: redirect(self.store, pack, self.survivors, dry_run=dry_run), packs)
        return sum(result.rescued_bytes for result in results)

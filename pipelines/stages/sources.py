"""Gives every source of the next version its staged records: read anew, kept from before, or restored."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import count, islice, starmap, zip_longest
from typing import Any, NamedTuple

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.progress import say
from pairloom.curation.dataset import garbage
from pairloom.curation.dataset.manifest import Manifest, Source, StagedSplit
from pairloom.curation.dataset.schemas import RECORDS
from pairloom.curation.filters.blocklists import Blocklists
from pairloom.curation.sources.settings import SourceSettings
from pairloom.pipelines.engine.chain import Chain, Later
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.excluded import NOTHING_BLOCKED
from pairloom.pipelines.stages.fetch import Fetched, has_unsettled
from pairloom.pipelines.stages.ingest import SourcePlan, ingest, plan
from pairloom.pipelines.stages.restore import FILE_FAILURES, carry_images, restore_splits


class SourceList(NamedTuple):
    kept: dict[str, str]
    """The earlier sources that stay: where each is now, and where it was."""
    named: dict[str, SourceSettings]
    """The sources that this job was asked to read."""

    def carried_over(self, earlier: Mapping[str, Source]) -> dict[str, Source]:
        return {new: earlier[old].model_copy(update={"location": new}) for new, old in self.kept.items()}


class Read(NamedTuple):
    sources: list[Source]
    excluded: list[Source]
    carried_splits: int
    """So many of the first splits need no work. It is all of the previous version's, or none."""


class SourceStage:
    """Earlier sources come first. One that is not named again is read only if nothing else will do."""

    def __init__(
        self, engine: Engine, job: JobContext, previous: Manifest | None, wanted: SourceList, excluded: SourceList
    ) -> None:
        self._engine, self._job, self._previous, self._named = engine, job, previous, wanted.named
        earlier, counter = {source.location: source for source in previous.sources} if previous else {}, count()
        # A ledger row's position holds the number of its split in its version.
        numbers = {location: [next(counter) for _ in source.splits] for location, source in earlier.items()}
        self._earlier = wanted.carried_over(earlier)
        self._numbers = {location: numbers[old] for location, old in wanted.kept.items()}
        self._named_excluded = excluded.named
        self._excluded = excluded.carried_over({at.location: at for at in previous.excluded} if previous else {})

    def read(self, blocklists: Blocklists, *, rules_changed: bool, may_carry: bool) -> Read:
        read: dict[str, Source] = {}
        excluded: dict[str, Source] = {}
        plans = plan(self._named), plan(self._named_excluded)
        # A job that names no source is how a user asks for everything to be looked at again.
        if may_carry and self._named and self._has_shards:
            read, excluded = self._ingest(*plans)
            if added := self._added_to(read, excluded, blocklists):
                return added
            plans = [], []
        # The ledger does not hold evaluation sources, so only the source can stand in for their staging.
        stored_with = digest(self._job.stored_with)
        unread = {
            location: SourceSettings(**source.settings)
            for location, source in self._excluded.items()
            if location not in self._named_excluded
            if source.stored_with != stored_with or any(map(self._is_lost, source.splits))
        }
        again = self._plans_again(stored_with, rules_changed=rules_changed)
        more, more_excluded = self._ingest([*plans[0], *again], [*plan(unread), *plans[1]])
        for location in (at.location for at in again):
            # The user has not named it, so a source that has shrunk is not taken for an edit.
            if more[location].pair_count < self._earlier[location].pair_count:
                say(f"{location} no longer has all of its rows, so their stored images stay as they are.")
                del more[location]
        read = {at: self._with_downloads(source) for at, source in (read | more).items()}
        restored = self._restored([source for location, source in self._earlier.items() if location not in read])
        sources = self._earlier | read | restored
        return Read(list(sources.values()), list((self._excluded | excluded | more_excluded).values()), 0)

    def to_fetch(self, read: Read) -> dict[int, StagedSplit]:
        """By their numbers, the splits that are not carried."""
        splits = dict(islice(enumerate(_splits(read.sources)), read.carried_splits, None))
        if read.carried_splits:
            return splits
        owners, reusing = _owners(read.sources), self._reusing(read.sources)
        wanted = {number: split for number, split in splits.items() if split.urls and owners[number] in reusing}
        carried = self._carried(chain := Chain(self._engine), wanted, lambda: wanted, owners, is_fetched=False)
        chain.run()
        return splits | carried()

    def with_earlier_images(self, chain: Chain, read: Read, fetched: Fetched) -> Callable[[], dict[int, StagedSplit]]:
        """Rows of an earlier source that have lost their image keep the published one."""
        if read.carried_splits:
            return fetched.filled
        owners, known = _owners(read.sources), {split.fetched for split in _splits(self._earlier.values())}
        candidates = {
            number: split
            for number, split in fetched.splits.items()
            if owners[number] in self._earlier and not split.restored
            if fetched.asks_for(split) or (split.fetched or split.records) not in known
        }

        def changed() -> dict[int, StagedSplit]:
            return {
                number: split.model_copy(update={"records": split.fetched})
                for number, split in fetched.filled().items()
                if number in candidates and split.fetched not in known
            }

        carried = self._carried(chain, candidates, changed, owners, is_fetched=True)

        def checked() -> dict[int, StagedSplit]:
            self._check_files(found := carried(), owners)
            return fetched.filled() | {
                number: at.model_copy(update={"fetched": at.records}) for number, at in found.items()
            }

        return checked

    def _ingest(self, sources: Sequence[SourcePlan], excluded: Sequence[SourcePlan]) -> list[dict[str, Source]]:
        earlier = [*self._earlier.values(), *self._excluded.values()]
        return ingest(self._engine, self._job, [sources, excluded], earlier)

    def _added_to(self, read: dict[str, Source], excluded: dict[str, Source], blocklists: Blocklists) -> Read | None:
        """None unless the previous version's splits come first, and are as they were."""
        assert self._previous
        sources, before = list((self._earlier | read).values()), _splits(self._previous.sources)
        splits, held = _splits(sources), _splits(self._previous.excluded)
        if not (
            [at.location for at in self._previous.sources] == list(self._earlier)
            and [at.location for at in self._previous.excluded] == list(self._excluded | excluded)
            and all(starmap(_is_same, zip_longest(before, splits[: len(before)])))
            and all(starmap(_is_same, zip_longest(held, _splits((self._excluded | excluded).values()))))
        ):
            return None
        if has_unsettled(self._job, before, blocklists) or has_unsettled(self._job, held, NOTHING_BLOCKED):
            if len(splits) == len(before):
                return None
            # That would make each week's job as dear as all before it.
            say("Failed downloads of earlier sources are not tried again. To try them, run `curate` with no source.")
        return Read(with_splits(sources, dict(enumerate(before))), self._previous.excluded, len(before))

    @cached_property
    def _staged(self) -> set[str]:
        return set(self._job.store.names(garbage.RECORDS))

    def _with_downloads(self, source: Source) -> Source:
        """A split that was read again as it was keeps its `fetched` table."""
        earlier = (
            {at.piece: at for at in self._earlier[source.location].splits} if source.location in self._earlier else {}
        )
        splits = [
            old if (old := earlier.get(new.piece)) and _is_same(old, new) and not self._is_lost(old) else new
            for new in source.splits
        ]
        return source.model_copy(update={"splits": splits})

    def _is_lost(self, split: StagedSplit) -> bool:
        return split.restored or not self._staged.issuperset(split.tables)

    def _relies_on_shards(self, source: Source) -> bool:
        return any(split.carried or self._is_lost(split) for split in source.splits)

    def _reusing(self, sources: Sequence[Source]) -> set[str]:
        """The sources that were read again, and whose downloads are in the shards and no longer in staging."""
        found = {
            source.location
            for source in sources
            if (earlier := self._earlier.get(source.location)) and source is not earlier
            if earlier.stored_with == source.stored_with and self._relies_on_shards(earlier)
        }
        return found if found and self._has_shards else set()

    @cached_property
    def _has_shards(self) -> bool:
        """A published image is stored nowhere else, so only its source can make a missing shard again."""
        sizes, parts = self._job.store.sizes("shards"), self._previous.parts if self._previous else []
        return all(sizes.get(part.shard.path) == part.shard.size for part in parts if part.shard)

    def _plans_again(self, stored_with: str, *, rules_changed: bool) -> list[SourcePlan]:
        """Only the source has the pixels of what was dropped, which other rules may now let in."""
        plans = []
        for location, source in self._earlier.items():
            wants_pixels = source.stored_with != stored_with or (
                self._relies_on_shards(source) and (rules_changed or not self._has_shards)
            )
            if wants_pixels and location not in self._named:
                try:
                    plans += plan({location: SourceSettings(**source.settings)})
                except PairloomError as error:
                    say(f"{location} is not read again, so its stored images stay as they are: {error}")
        return plans

    def _restored(self, sources: Sequence[Source]) -> dict[str, Source]:
        numbered = {at.location: dict(zip(self._numbers[at.location], at.splits, strict=True)) for at in sources}
        lost = {number for splits in numbered.values() for number, split in splits.items() if self._is_lost(split)}
        if not (self._previous and lost):
            return {}
        tables = restore_splits(self._engine, self._job, self._previous, lost)
        empty = self._job.stage_table("records", RECORDS.empty_table())

        def restored(number: int, split: StagedSplit) -> StagedSplit:
            changes: dict[str, Any] = dict.fromkeys(("records", "fetched"), tables.get(number, empty))
            changes |= {"start": None, "urls": 0, "restored": True}
            return split.model_copy(update=changes) if number in lost else split

        return {
            location: self._earlier[location].model_copy(update={"splits": [restored(*at) for at in splits.items()]})
            for location, splits in numbered.items()
            if not lost.isdisjoint(splits)
        }

    def _carried(
        self,
        chain: Chain,
        candidates: Mapping[int, StagedSplit],
        splits: Later[Mapping[int, StagedSplit]],
        owners: Sequence[str],
        *,
        is_fetched: bool,
    ) -> Later[dict[int, StagedSplit]]:
        """`splits` will be among the `candidates`."""
        if not (self._previous and candidates):
            return dict
        numbers = [number for location in {owners[at] for at in candidates} for number in self._numbers[location]]
        rows = sum(split.rows for split in candidates.values())
        return carry_images(chain, self._job, self._previous, numbers, splits, rows, is_fetched=is_fetched)

    def _check_files(self, carried: Mapping[int, StagedSplit], owners: Sequence[str]) -> None:
        """The dataset rides out a few missing files. If most are missing, a folder is wrong or not mounted."""
        missing: Counter[str] = Counter()
        for number, split in carried.items():
            missing[owners[number]] += sum(split.carried.get(reason, 0) for reason in FILE_FAILURES)
        for location, files in missing.items():
            if location in self._named and 2 * files > (rows := sum(at.rows for at in self._earlier[location].splits)):
                raise PairloomError(
                    f"nothing was published: {files:,} of the {rows:,} image files that {location} points to are now "
                    "missing or unreadable; bring them back, or add --allow-loss to drop their samples"
                )


def with_splits(sources: Sequence[Source], splits: Mapping[int, StagedSplit]) -> list[Source]:
    """With these in the place of the splits that have their numbers."""
    numbers = count()
    return [at.model_copy(update={"splits": [splits.get(next(numbers), own) for own in at.splits]}) for at in sources]


def _splits(sources: Iterable[Source]) -> list[StagedSplit]:
    return [split for source in sources for split in source.splits]


def _owners(sources: Iterable[Source]) -> list[str]:
    return [source.location for source in sources for _ in source.splits]


def _is_same(old: StagedSplit | None, new: StagedSplit | None) -> bool:
    if old is new or not (old and new):
        return old is new
    return (old.piece, old.bundle) == (new.piece, new.bundle) and not (old.restored or old.carried)

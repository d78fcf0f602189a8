"""Gives every source of the next version its staged records: read anew, kept from before, or restored."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import NamedTuple

import pyarrow.compute as pc

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.progress import say
from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset import garbage
from pairloom.curation.dataset.manifest import Manifest, Source, StagedSplit
from pairloom.curation.dataset.schemas import RECORDS
from pairloom.curation.filters.blocklists import Blocklists
from pairloom.curation.sources.settings import SourceSettings
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.fetch import fetch
from pairloom.pipelines.stages.ingest import ingest, plan
from pairloom.pipelines.stages.restore import FILE_FAILURES, carry_images, restore_splits


class SourceList(NamedTuple):
    kept: dict[str, str]
    """The earlier sources that stay: where each is now, and where it was."""
    named: dict[str, SourceSettings]
    """The sources that this job was asked to read."""

    def carried_over(self, earlier: Mapping[str, Source]) -> dict[str, Source]:
        return {new: earlier[old].model_copy(update={"location": new}) for new, old in self.kept.items()}


class SourceStage:
    """Earlier sources come first. One that is not named again is read only if nothing else will do."""

    def __init__(self, engine: Engine, job: JobContext, previous: Manifest | None, wanted: SourceList) -> None:
        self._engine, self._job, self._previous, self._named = engine, job, previous, wanted.named
        self._staged = set(job.store.names(garbage.RECORDS)) if previous else set()
        earlier, counter = {source.location: source for source in previous.sources} if previous else {}, count()
        # A ledger row's position holds the number of its split in its version.
        numbers = {location: [next(counter) for _ in source.splits] for location, source in earlier.items()}
        self._earlier = wanted.carried_over(earlier)
        self._numbers = {location: numbers[old] for location, old in wanted.kept.items()}

    def read(self, *, rules_changed: bool) -> list[Source]:
        read, stored_with = ingest(self._engine, self._job, plan(self._named)), digest(self._job.settings.image)
        for location, source in self._earlier.items():
            # Only the source has the pixels of what was dropped, which other rules may now let in.
            wants_pixels = source.stored_with != stored_with or (
                self._relies_on_shards(source) and (rules_changed or not self._has_shards)
            )
            if wants_pixels and location not in self._named:
                read |= self._read_again(source)
        unread = [source for location, source in self._earlier.items() if location not in read]
        return list((self._earlier | read | self._restored(unread)).values())

    def read_excluded(self, wanted: SourceList) -> list[Source]:
        """The ledger does not hold evaluation sources, so only the source can stand in for their staging."""
        earlier = {source.location: source for source in self._previous.excluded} if self._previous else {}
        sources = wanted.carried_over(earlier)
        unread = {
            location: SourceSettings(**source.settings)
            for location, source in sources.items()
            if source.stored_with != digest(self._job.settings.image) or any(map(self._is_lost, source.splits))
        }
        sources |= ingest(self._engine, self._job, plan(unread | wanted.named))
        return [source.model_copy(update={"splits": self._downloaded(source.splits)}) for source in sources.values()]

    def _downloaded(self, splits: Sequence[StagedSplit]) -> list[StagedSplit]:
        """An evaluation image goes on keeping its copies out after its link has died, so it is not asked for again."""
        settled = []
        for split in fetch(self._engine, self._job, splits, Blocklists(frozenset(), frozenset())):
            if split.urls:
                records = self._job.store.read_table(split.records)
                records = with_columns(records, url=pc.if_else(records["key"].is_valid(), None, records["url"]))
                urls = len(records) - records["url"].null_count
                split = split.model_copy(update={"records": self._job.stage_table("records", records), "urls": urls})
            settled.append(split)
        return settled

    def fetch(
        self, sources: Sequence[Source], blocklists: Blocklists, *, allow_loss: bool
    ) -> tuple[list[Source], list[StagedSplit]]:
        """The sources as the manifest will list them, and their splits with the facts of every image filled in."""
        splits = dict(enumerate(split for source in sources for split in source.splits))
        owners = [source.location for source in sources for _ in source.splits]
        reusing = self._reusing(sources)
        wanted = {number: split for number, split in splits.items() if split.urls and owners[number] in reusing}
        splits |= self._carried(wanted, owners, is_fetched=False)
        fetched = dict(enumerate(fetch(self._engine, self._job, list(splits.values()), blocklists)))
        if not allow_loss:
            known = {split.fetched for source in (*self._earlier.values(), *sources) for split in source.splits}
            changed = {n: at for n, at in fetched.items() if owners[n] in self._earlier and at.records not in known}
            carried = self._carried(changed, owners, is_fetched=True)
            self._check_files(carried, owners)
            splits, fetched = splits | carried, fetched | carried
        listed = (split.model_copy(update={"fetched": fetched[number].records}) for number, split in splits.items())
        sources = [source.model_copy(update={"splits": [next(listed) for _ in source.splits]}) for source in sources]
        return sources, list(fetched.values())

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

    def _read_again(self, source: Source) -> dict[str, Source]:
        """The user has not named it, so a source that is gone or has shrunk is not taken for an edit."""
        try:
            plans = plan({source.location: SourceSettings(**source.settings)})
        except PairloomError as error:
            say(f"{source.location} is not read again, so its stored images stay as they are: {error}")
            return {}
        if (read := ingest(self._engine, self._job, plans))[source.location].pair_count >= source.pair_count:
            return read
        say(f"{source.location} no longer has all of its rows, so their stored images stay as they are.")
        return {}

    def _restored(self, sources: Sequence[Source]) -> dict[str, Source]:
        numbered = {at.location: dict(zip(self._numbers[at.location], at.splits, strict=True)) for at in sources}
        lost = {number for splits in numbered.values() for number, split in splits.items() if self._is_lost(split)}
        if not (self._previous and lost):
            return {}
        tables = restore_splits(self._engine, self._job, self._previous, lost)
        empty = self._job.stage_table("records", RECORDS.empty_table())

        def restored(number: int, split: StagedSplit) -> StagedSplit:
            changes = dict.fromkeys(("records", "fetched"), tables.get(number, empty)) | {"urls": 0, "restored": True}
            return split.model_copy(update=changes) if number in lost else split

        return {
            location: self._earlier[location].model_copy(update={"splits": [restored(*at) for at in splits.items()]})
            for location, splits in numbered.items()
            if not lost.isdisjoint(splits)
        }

    def _carried(
        self, splits: Mapping[int, StagedSplit], owners: Sequence[str], *, is_fetched: bool
    ) -> dict[int, StagedSplit]:
        if not (self._previous and splits):
            return {}
        numbers = [number for location in {owners[at] for at in splits} for number in self._numbers[location]]
        return carry_images(self._engine, self._job, self._previous, numbers, splits, is_fetched=is_fetched)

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

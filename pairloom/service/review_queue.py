"""The images that wait for a person's decision, with what is needed to make it."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Annotated, Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, StringConstraints

from pairloom.curation.core.config import resolve
from pairloom.curation.core.errors import UsageError
from pairloom.curation.dataset.bundles import SPLIT_BITS
from pairloom.curation.dataset.packs import is_readable, read_jpegs
from pairloom.curation.dataset.pairs import cleaned_texts
from pairloom.curation.dataset.privacy import without_private_data
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.dataset.schemas import RECORDS, conformed
from pairloom.curation.dedup import placeholders
from pairloom.curation.dedup.reviews import (
    PlaceholderReview,
    Review,
    read_reviews,
    record_placeholder_review,
    record_review,
)
from pairloom.curation.report.explain import pairs_named
from pairloom.curation.report.reasons import NEVER_SHOWN
from pairloom.curation.report.text import evidence
from pairloom.curation.takedown.held import HELD, held_images, origins_of, removed_key
from pairloom.curation.text.settings import TextSettings
from pairloom.service.errors import NotFound

Verdict = Literal["doubtful", "merged", "held", "placeholder"]
ImageId = Annotated[str, StringConstraints(pattern=r"^([0-9a-f]{24}|unused-[0-9]+)(-[0-9a-f]{24}){2}$")]
_COLUMNS = ["key", "origin", "id", "text", "width", "height", "reason", "detail", "sample", "position"]
_MAX_TEXTS = 5


class Side(BaseModel):
    image: ImageId
    """The segment that has its pairs, the segment that has its pixels, and its key."""
    origin: str
    id: str | None
    width: int
    height: int
    texts: list[str]


class Candidate(BaseModel):
    verdict: Verdict
    evidence: str
    first: Side
    """Of a merged pair, the survivor."""
    second: Side


class HeldImage(BaseModel):
    reason: str
    key: str
    pairs: int
    """How many are held out or dropped."""
    held: Side
    published_texts: list[str]
    removed: str | None
    """The origin, or else the key, of the removed image that it resembles."""


class ReviewQueue:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._parts = {segment: part for part in dataset.manifest.parts for segment in part.segments}
        self._ledger = lru_cache(8)(lambda path: dataset.store.read_table(path, _COLUMNS))

    def page(self, verdict: Verdict, offset: int, limit: int, name: str | None = None) -> list[Candidate | HeldImage]:
        """With a name, only the entries that its images are in. Matches are read only until the page is full."""
        named = pairs_named(self._dataset, name).pairs["key"].drop_null().combine_chunks() if name else None
        if verdict in ("held", "placeholder"):
            return [*self._held(verdict, slice(offset, offset + limit), named)]
        wanted = pc.field("verdict") == verdict
        if named is not None:
            wanted &= pc.field("key").isin(named) | pc.field("other").isin(named)
        return list(islice(filter(None, map(self._candidate, self._undecided(wanted))), offset, offset + limit))

    def key_of(self, image: ImageId) -> str:
        if not self._side(*image.rsplit("-", 2)):
            raise NotFound(f"version {self._dataset.version} has no image {image}")
        return image[-24:]

    def resembled(self, image: ImageId) -> str | None:
        """The key of the removed image that this one is held out for."""
        pairs_segment, _, key = image.rsplit("-", 2)
        return next(filter(None, map(removed_key, self._rows(pairs_segment, key))), None)

    def decide_held(self, image: ImageId, keep: bool, who: str) -> Review | PlaceholderReview:
        store = self._dataset.store
        if not (removed := self.resembled(image)):
            return record_placeholder_review(store, self.key_of(image), keep, who)
        if not keep:
            raise UsageError(f"a copy of a removed image is erased by a takedown of its key, {image[-24:]}")
        return record_review(store, image[-24:], removed, False, who)

    def jpeg(self, image: ImageId) -> bytes:
        store, (pairs_segment, segment, key) = self._dataset.store, image.rsplit("-", 2)
        if self.resembled(image):
            rows = self._staged(self._rows(pairs_segment, key)).filter(pc.field("pack").is_valid()).slice(0, 1)
        else:
            self.key_of(image)
            samples = self._parts[pairs_segment].samples
            staged = self._dataset.manifest.dedup.get("images", {}).get(segment)
            rows = self._with(samples.path if samples else None, "sample", key) or self._with(staged, "key", key)
        if not rows or ("pack" in rows.column_names and not is_readable(store, rows)[0].as_py()):
            raise NotFound(f"the pixels of {key} are no longer in staging")
        return read_jpegs(store, rows)[0]

    def _with(self, path: str | None, column: str, value: str) -> pa.Table | None:
        store = self._dataset.store
        return store.read_table(path).filter(pc.field(column) == value) if path and store.exists(path) else None

    def _held(self, verdict: Verdict, span: slice, named: pa.Array | None) -> Iterator[HeldImage]:
        images = held_images(self._dataset, HELD if verdict == "held" else [placeholders.REASON])
        keys = None if named is None else set(named.to_pylist())
        entries = [
            (key, rows)
            for key, rows in images.items()
            # Of a dropped placeholder, only the survivor has no evidence of a merge. It stands for its copies.
            if (verdict == "held" or not rows[0]["detail"])
            and (keys is None or keys & {key, *(row["key"] for row in rows)})
        ][span]
        origins = origins_of(self._dataset, [removed_key(rows[0]) for _, rows in entries])
        for key, rows in entries:
            first, removed = rows[0], removed_key(rows[0])
            texts = self._staged_texts(rows) if removed else [row["text"] for row in rows]
            published = [row["text"] for row in self._rows(first["home"], key) if row["sample"]]
            facts = {name: first[name] for name in ("origin", "id", "width", "height")}
            # A suspect's pairs belong to no segment with pixels.
            image = f"{first['home']}-{key if removed else first['home']}-{key}"
            yield HeldImage(
                reason=first["reason"],
                key=key,
                pairs=len(rows),
                held=Side(image=image, texts=_first_texts(texts), **facts),
                published_texts=_first_texts(published),
                removed=origins.get(removed, removed),
            )

    def _staged(self, rows: list[dict[str, Any]]) -> pa.Table:
        """The staged records behind one image's first ledger rows. A suspect's texts and pixels are only there."""
        splits = [split.fetched for source in self._dataset.manifest.sources for split in source.splits]
        paths = dict.fromkeys(splits[row["position"] >> SPLIT_BITS] for row in rows[:_MAX_TEXTS])
        tables = filter(None, (self._with(path, "key", rows[0]["key"]) for path in paths))
        return pa.concat_tables([RECORDS.empty_table(), *(conformed(table, RECORDS) for table in tables)])

    def _staged_texts(self, rows: list[dict[str, Any]]) -> list[str | None]:
        stored = self._dataset.manifest.settings.items()
        settings = resolve(
            TextSettings, {key.removeprefix("text."): at for key, at in stored if key.startswith("text.")}
        )
        return cleaned_texts(without_private_data(self._staged(rows), settings), settings)["text"].to_pylist()

    def _undecided(self, wanted: pc.Expression) -> Iterator[dict[str, Any]]:
        decided = {review.pair for review in read_reviews(self._dataset.store)}
        for path in self._dataset.manifest.matches:
            for match in self._dataset.store.read_table(path).filter(wanted).to_pylist():
                if frozenset((match["key"], match["other"])) not in decided:
                    yield match

    def _candidate(self, match: dict[str, Any]) -> Candidate | None:
        first = self._side(match["other_home"], match["other_home"], match["other"])
        # A copy's pairs have moved to its survivor's segment.
        second = self._side(
            match["other_home" if match["verdict"] == "merged" else "home"], match["home"], match["key"]
        )
        if not (first and second):
            return None
        return Candidate(verdict=match["verdict"], evidence=evidence(match["detail"]), first=first, second=second)

    def _side(self, pairs_segment: str, segment: str, key: str) -> Side | None:
        """None for an image that the dataset was told to keep out."""
        rows = self._rows(pairs_segment, key)
        if not rows or any(row["reason"] in NEVER_SHOWN for row in rows):
            return None
        facts = {name: rows[0][name] for name in ("origin", "id", "width", "height")}
        return Side(image=f"{pairs_segment}-{segment}-{key}", texts=_first_texts(row["text"] for row in rows), **facts)

    def _rows(self, pairs_segment: str, key: str) -> list[dict[str, Any]]:
        part = self._parts.get(pairs_segment)
        return self._ledger(part.ledger.path).filter(pc.field("key") == key).to_pylist() if part else []


def _first_texts(texts: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(filter(None, texts)))[:_MAX_TEXTS]

"""The pairs of images that wait for a person's decision, with what is needed to make it."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Annotated, Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, StringConstraints

from pairloom.curation.dataset.packs import read_jpegs
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.dedup.reviews import read_reviews
from pairloom.curation.report.explain import pairs_named
from pairloom.curation.report.reasons import NEVER_SHOWN
from pairloom.curation.report.text import evidence
from pairloom.service.errors import NotFound

Verdict = Literal["doubtful", "merged"]
ImageId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{24}(-[0-9a-f]{24}){2}$")]
_COLUMNS = ["key", "origin", "id", "text", "width", "height", "reason"]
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


class ReviewQueue:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._ledgers = {segment: part.ledger.path for part in dataset.manifest.parts for segment in part.segments}
        self._ledger = lru_cache(8)(lambda path: dataset.store.read_table(path, _COLUMNS))

    def page(self, verdict: Verdict, offset: int, limit: int, name: str | None = None) -> list[Candidate]:
        """With a name, only the pairs that its images are in. Tables are read only until the page is full."""
        wanted = pc.field("verdict") == verdict
        if name:
            keys = [key for _, rows in pairs_named(self._dataset, name) for key in rows["key"].drop_null().to_pylist()]
            named = pa.array(keys, pa.string())
            wanted &= pc.field("key").isin(named) | pc.field("other").isin(named)
        return list(islice(filter(None, map(self._candidate, self._undecided(wanted))), offset, offset + limit))

    def key_of(self, image: ImageId) -> str:
        if not self._side(*image.split("-")):
            raise NotFound(f"version {self._dataset.version} has no image {image}")
        return image.split("-")[2]

    def jpeg(self, image: ImageId) -> bytes:
        key, store = self.key_of(image), self._dataset.store
        table = self._dataset.manifest.dedup.get("images", {}).get(image.split("-")[1])
        rows = store.read_table(table).filter(pc.field("key") == key) if table and store.exists(table) else None
        if not rows:
            raise NotFound(f"the pixels of {key} are no longer in staging")
        return read_jpegs(store, rows)[0]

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
        path = self._ledgers.get(pairs_segment)
        rows = self._ledger(path).filter(pc.field("key") == key).to_pylist() if path else []
        if not rows or any(row["reason"] in NEVER_SHOWN for row in rows):
            return None
        texts = list(dict.fromkeys(row["text"] for row in rows if row["text"]))
        facts = {name: rows[0][name] for name in ("origin", "id", "width", "height")}
        return Side(image=f"{pairs_segment}-{segment}-{key}", texts=texts[:_MAX_TEXTS], **facts)

"""Records that are made again from a version's ledger, so that a dataset outlives its staging and its sources.

Such a record has a `key` and no `pack`. Its pixels are those of the published sample with that key, if there is one.
"""

import json
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.tables import look_up, with_columns
from pairloom.curation.dataset.schemas import IMAGE_FACTS, RECORDS, conformed

PIXELS_LOST = "pixels_lost"
# Stands for the failure of a URL that keeps its published image without being asked for it again.
NOT_REQUESTED = "not_requested"
# What a record knows of its image, as opposed to its row.
FACTS = ["final_url", *IMAGE_FACTS.names, "copy", "earlier"]
# These rules need no pixels, so they judge a restored pair again. If they now pass it, it fails for want of pixels.
_JUDGED_AGAIN = frozenset(
    {"blocked_hash", "blocked_host", "extreme_aspect", "image_too_small", "language", "no_text", "short_text"}
    | {"blank_image"}
)
_PLACEHOLDER = json.dumps(["dropped", "placeholder"]).removesuffix("]")


class Earlier(NamedTuple):
    """The ledger values that cannot be found again without the pair's own pixels or raw text. Staged as JSON."""

    verdict: str
    reason: str | None
    detail: str | None
    score: float | None
    text_issue: str | None
    home: str


def records_from(ledger: pa.Table, samples: pa.Table) -> pa.Table:
    """One record for each of a part's ledger rows, with its `position` and `sample`."""
    has_image = pc.is_valid(ledger["key"])
    is_copy = pc.not_equal(ledger["key"], ledger["sample"]).fill_null(False)
    notable = pc.or_(pc.or_(is_copy, pc.is_valid(ledger["text_issue"])), pc.and_(has_image, ledger["sample"].is_null()))
    rows = zip(*ledger.select(Earlier._fields).filter(notable).to_pydict().values(), strict=True)
    records = with_columns(
        ledger,
        captions=_captions(ledger),
        key=pc.coalesce(ledger["sample"], ledger["key"]),
        copy=pc.if_else(is_copy, ledger["key"], None),
        earlier=_scattered(notable, list(map(json.dumps, rows))),
        blank=pc.if_else(pc.equal(ledger["reason"], "blank_image"), True, None),
        ocr=look_up(ledger["sample"], _ocr_texts(samples), "sample")["text"],
        failure=pc.if_else(pc.and_(has_image, _is_not(ledger["reason"], "takedown")), None, ledger["reason"]),
        detail=pc.if_else(has_image, None, ledger["detail"]),
    )
    return with_columns(conformed(records, RECORDS), position=ledger["position"], sample=ledger["sample"])


def with_earlier_images(records: pa.Table, earlier: pa.Table) -> pa.Table:
    """Gives the records that `earlier` lists by `row` the images that they had. They are not fetched again."""
    found = look_up(pa.chunked_array([np.arange(len(records))]), earlier, "row")
    records, is_found = conformed(records, RECORDS), pc.is_valid(found["row"])
    facts = {name: pc.if_else(is_found, found[name], records[name]) for name in FACTS}
    return with_columns(records, url=pc.if_else(is_found, None, records["url"]), **facts)


def with_published_pixels(pairs: pa.Table, published: pa.Table | None) -> pa.Table:
    """Points live pairs that have no pixels to their sample's shard. Without a sample, they keep their verdict."""
    if not pc.any(lacking := pc.and_(pairs["verdict"].is_null(), pairs["pack"].is_null())).as_py():
        return pairs
    if published:
        pairs = _with_addresses(
            pairs, lacking, with_columns(published, key=published["sample"], pack=published["shard"])
        )
    # A placeholder is known by its many origins, so its earlier rows must count when the picture comes again.
    if pc.any(again := pc.and_(lacking, pc.starts_with(pairs["earlier"], _PLACEHOLDER).fill_null(False))).as_py():
        pairs = _with_addresses(pairs, again, pairs.filter(pairs["pack"].is_valid()).sort_by("position"))
    lost = pc.and_(lacking, pairs["pack"].is_null())
    verdicts = [_verdict_without_pixels(earlier) for earlier in pairs["earlier"].filter(lost).to_pylist()]
    changed = {
        name: pc.coalesce(_scattered(lost, [at.get(name) for at in verdicts], pairs[name].type), pairs[name])
        for name in ("verdict", "reason", "detail", "score", "home")
        if name in pairs.column_names
    }
    return with_columns(pairs, **changed)


def _with_addresses(pairs: pa.Table, wanting: pa.ChunkedArray, stored: pa.Table) -> pa.Table:
    found = look_up(pc.if_else(wanting, pairs["key"], None), stored, "key")
    return with_columns(pairs, **{name: pc.coalesce(pairs[name], found[name]) for name in ("pack", "offset", "length")})


def as_first_judged(pairs: pa.Table) -> pa.Table:
    """Gives restored pairs, whose verdicts are final, their own key and evidence back."""
    if pairs["earlier"].null_count == len(pairs):
        return pairs
    restored = pairs["earlier"].is_valid()
    earlier = [Earlier(*json.loads(at)) for at in pairs["earlier"].drop_null().to_pylist()]
    reason, detail, issue = (
        _scattered(restored, [getattr(at, name) for at in earlier]) for name in ("reason", "detail", "text_issue")
    )
    is_merged = pc.and_(pairs["copy"].is_valid(), pairs["sample"].is_valid())
    had_no_text = pc.and_(restored, pc.equal(pairs["text_issue"], "empty").fill_null(False))
    return with_columns(
        pairs,
        key=pc.coalesce(pairs["copy"], pairs["key"]),
        verdict=pc.if_else(is_merged, "merged", pairs["verdict"]),
        reason=pc.if_else(is_merged, reason, pairs["reason"]),
        detail=pc.if_else(is_merged, detail, pairs["detail"]),
        text_issue=pc.coalesce(pc.if_else(had_no_text, issue, None), pairs["text_issue"]),
    )


def _verdict_without_pixels(staged: str | None) -> dict[str, Any]:
    earlier = Earlier(*json.loads(staged)) if staged else None
    if earlier and earlier.verdict == "dropped" and earlier.reason not in _JUDGED_AGAIN:
        return earlier._asdict()
    return {"verdict": "failed", "reason": PIXELS_LOST}


def _captions(ledger: pa.Table) -> pa.ListArray:
    texts = ledger.select(["text", "lang", "kind"]).filter(has_text := ledger["kind"].is_valid())
    fields = list(RECORDS.field("captions").type.value_type)
    columns = conformed(with_columns(texts, text=texts["text"].fill_null("")), pa.schema(fields)).columns
    captions = pa.StructArray.from_arrays([column.combine_chunks() for column in columns], fields=fields)
    return pa.ListArray.from_arrays(np.r_[0, has_text.to_numpy().cumsum()].astype(np.int32), captions)


def _ocr_texts(samples: pa.Table) -> pa.Table:
    lists = samples["texts"].combine_chunks()
    texts, owners = lists.flatten(), samples["sample"].take(lists.value_parent_indices())
    return pa.table({"sample": owners, "text": texts.field("text")}).filter(pc.equal(texts.field("kind"), "ocr"))


def _scattered(mask: pa.ChunkedArray, values: list[Any], kind: pa.DataType | None = None) -> pa.Array:
    """The values, in order, where the mask is true; null elsewhere."""
    chosen = mask.to_numpy()
    return pa.array(values, kind or pa.string()).take(pa.array(chosen.cumsum() - 1, mask=~chosen))


def _is_not(column: pa.ChunkedArray, value: str) -> pa.ChunkedArray:
    return pc.not_equal(column, value).fill_null(True)

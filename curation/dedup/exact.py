"""Exact copies share a key; this reduces them to one image, and gathers each sample's texts."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.tables import look_up, run_numbers, run_starts, runs, with_columns
from pairloom.curation.dataset.schemas import IMAGES, conformed
from pairloom.curation.dataset.verdicts import is_live, turned_away
from pairloom.curation.dedup.placeholders import PlaceholderRule

_UNNUMBERED = -1


def first_copies(copies: pa.Table) -> pa.Table:
    """Of the rows with one key, the first in the input."""
    ordered = copies.sort_by([("key", "ascending"), ("position", "ascending")])
    return ordered.take(run_starts(ordered["key"]))


def distinct_images(copies: pa.Table, published: pa.Table | None) -> pa.Table:
    """A published image keeps its segment, so that it stays in its shard and keeps its embeddings."""
    images = first_copies(copies)
    segments = look_up(images["key"], published, "sample")["home"] if published else pa.nulls(len(images), pa.string())
    # A shard can stand in for a pack, and is named by its path.
    packs = pc.replace_substring_regex(images["pack"], r"^.*/|\.tar$", "")
    return conformed(with_columns(images, home=pc.coalesce(segments, packs), published=pc.is_valid(segments)), IMAGES)


def assign_samples(pairs: pa.Table, images: pa.Table, matches: pa.Table) -> pa.Table:
    """Gives each live pair the sample that will stand for it, and that sample's segment."""
    match = look_up(pairs["key"], matches.filter(pc.field("verdict") != "doubtful"), "key")
    pairs = with_columns(pairs, detail=pc.if_else(is_live(pairs), match["detail"], pairs["detail"]))
    pairs = turned_away(pairs, pc.equal(match["verdict"], "dropped"), match["reason"])
    live = is_live(pairs)
    segment = pc.coalesce(match["other_home"], look_up(pairs["key"], images, "key")["home"])
    return with_columns(
        pairs,
        sample=pc.if_else(live, pc.coalesce(match["other"], pairs["key"]), None),
        reason=pc.if_else(live, match["reason"], pairs["reason"]),
        home=pc.if_else(live, segment, pairs["home"]),
    )


def gather_texts(pairs: pa.Table, max_texts: int, placeholders: PlaceholderRule | None = None) -> pa.Table:
    """Orders pairs by sample, the survivor's first, and numbers each sample's distinct texts up to the cap."""
    pairs = with_columns(pairs, is_copy=pc.or_(pc.not_equal(pairs["key"], pairs["sample"]), pairs["copy"].is_valid()))
    pairs = pairs.sort_by([(name, "ascending") for name in ("sample", "is_copy", "position")]).drop_columns("is_copy")
    pairs = placeholders.apply(pairs) if placeholders else pairs
    groups, live = run_numbers(pairs["sample"]), is_live(pairs).to_numpy()
    numbers = np.where(live & pc.is_valid(pairs["text"]).to_numpy(), 0, _UNNUMBERED)
    # Most samples have one pair, and are done.
    shared = np.flatnonzero(live & (np.bincount(groups)[groups] > 1))
    several = pairs.select(["sample", "text"]).take(shared)
    texts = several["text"].to_pylist()
    for rows in runs(several["sample"]):
        span = slice(rows.start, rows.stop)
        numbers[shared[span]] = _numbered(texts[span], max_texts)
    return with_columns(pairs, text_index=pa.array(numbers, pa.int32(), mask=numbers == _UNNUMBERED))


def _numbered(texts: list[str | None], max_texts: int) -> list[int]:
    spellings = [text and text.lower() for text in texts]
    distinct = {spelling: number for number, spelling in enumerate(dict.fromkeys(filter(None, spellings)))}
    return [distinct[at] if at and distinct[at] < max_texts else _UNNUMBERED for at in spellings]

"""Exact copies share a key; this reduces them to one image, and gathers each sample's texts."""

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.dataset.schemas import IMAGES, conformed
from pairloom.curation.dedup.placeholders import is_placeholder
from pairloom.curation.filters.rules import is_live, turned_away
from pairloom.curation.tables import look_up, run_starts, runs, with_columns


def first_copies(copies: pa.Table) -> pa.Table:
    """Of the rows with one key, the first in the input."""
    ordered = copies.sort_by([("key", "ascending"), ("position", "ascending")])
    return ordered.take(run_starts(ordered["key"]))


def distinct_images(copies: pa.Table, published: pa.Table | None) -> pa.Table:
    """A published image keeps its home, so that it stays in its shard and keeps its embeddings."""
    images = first_copies(copies)
    homes = look_up(images["key"], published, "sample")["home"] if published else pa.nulls(len(images), pa.string())
    return conformed(
        with_columns(images, home=pc.coalesce(homes, images["pack"]), published=pc.is_valid(homes)), IMAGES
    )


def assign_samples(pairs: pa.Table, images: pa.Table, matches: pa.Table) -> pa.Table:
    """Gives each live pair the sample that will stand for it, and that sample's home."""
    match = look_up(pairs["key"], matches.filter(pc.field("verdict") != "doubtful"), "key")
    pairs = with_columns(pairs, detail=pc.if_else(is_live(pairs), match["detail"], pairs["detail"]))
    pairs = turned_away(pairs, pc.equal(match["verdict"], "dropped"), match["reason"])
    live = is_live(pairs)
    home = pc.coalesce(match["other_home"], look_up(pairs["key"], images, "key")["home"])
    return with_columns(
        pairs,
        sample=pc.if_else(live, pc.coalesce(match["other"], pairs["key"]), None),
        reason=pc.if_else(live, match["reason"], pairs["reason"]),
        home=pc.if_else(live, home, pairs["home"]),
    )


def gather_texts(pairs: pa.Table, max_texts: int, drop_placeholders: bool) -> pa.Table:
    """Orders pairs by sample, the survivor's first, and numbers each sample's distinct texts up to the cap."""
    pairs = with_columns(pairs, is_copy=pc.not_equal(pairs["key"], pairs["sample"]))
    pairs = pairs.sort_by([(name, "ascending") for name in ("sample", "is_copy", "position")]).drop_columns("is_copy")
    samples, origins, texts, langs = (pairs[name].to_pylist() for name in ("sample", "origin", "text", "lang"))
    numbers: list[int | None] = [None] * len(pairs)
    placeholder = [False] * len(pairs)
    for rows in runs(pairs["sample"]):
        span = slice(rows.start, rows.stop)
        if samples[rows.start] is None:
            continue
        if drop_placeholders and is_placeholder(origins[span], texts[span], langs[span]):
            placeholder[span] = [True] * len(rows)
            continue
        seen: dict[str, int] = {}
        for row in rows:
            if texts[row] is not None:
                spelling = texts[row].casefold()
                numbers[row] = seen.setdefault(spelling, len(seen)) if len(seen) < max_texts else seen.get(spelling)
    return turned_away(with_columns(pairs, text_index=numbers), pa.array(placeholder, pa.bool_()), "placeholder")

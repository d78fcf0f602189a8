"""Rules that judge a pair by its own row, before anything is compared or embedded."""

from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.filters.blocklists import Blocklists
from pairloom.curation.filters.settings import FilterSettings
from pairloom.curation.tables import with_columns
from pairloom.curation.text.words import word_counts


def is_live(pairs: pa.Table) -> pa.ChunkedArray:
    """A pair has no verdict until it is turned away or published."""
    return pc.is_null(pairs["verdict"])


def turned_away(pairs: pa.Table, mask: pa.Array, reason: str | pa.ChunkedArray, verdict: str = "dropped") -> pa.Table:
    """Gives the masked pairs this verdict, unless an earlier rule has given them one."""
    hit = pc.and_(is_live(pairs), pc.fill_null(mask, False))
    return with_columns(
        pairs, verdict=pc.if_else(hit, verdict, pairs["verdict"]), reason=pc.if_else(hit, reason, pairs["reason"])
    )


def turned_away_samples(pairs: pa.Table, details: Mapping[str, str], reason: str) -> pa.Table:
    """Drops all pairs of each named sample, with the evidence given for it."""
    detail = pa.array(map(details.get, pairs["sample"].to_pylist()), pa.string())
    pairs = with_columns(pairs, detail=pc.coalesce(pc.if_else(is_live(pairs), detail, None), pairs["detail"]))
    return turned_away(pairs, pc.is_valid(detail), reason)


def apply_rules(pairs: pa.Table, settings: FilterSettings, blocklists: Blocklists) -> pa.Table:
    pairs = turned_away(pairs, blocklists.blocks_hosts(pairs), "blocked_host")
    pairs = turned_away(pairs, pc.is_valid(pairs["failure"]), pairs["failure"], verdict="failed")
    pairs = turned_away(pairs, blocklists.blocks_hashes(pairs), "blocked_hash")
    for reason, mask in _rejections(pairs, settings):
        pairs = turned_away(pairs, mask, reason)
    return pairs


def _rejections(pairs: pa.Table, settings: FilterSettings) -> Iterator[tuple[str, pa.ChunkedArray]]:
    short, long = (extreme(pairs["width"], pairs["height"]) for extreme in (pc.min_element_wise, pc.max_element_wise))
    yield "image_too_small", pc.less(short, settings.min_side)
    if settings.max_aspect:
        yield "extreme_aspect", pc.greater(long, pc.multiply(short, float(settings.max_aspect)))
    if settings.blank:
        yield "blank_image", pairs["blank"]
    if settings.require_text:
        yield "no_text", pc.is_null(pairs["text"])
    if settings.min_characters:
        yield "short_text", pc.less(pc.utf8_length(pairs["text"]), settings.min_characters)
    if settings.min_words:
        yield "short_text", pc.less(word_counts(pairs["text"].combine_chunks()), settings.min_words)
    if settings.languages:
        wanted = pc.is_in(pairs["lang"], pa.array(settings.languages))
        yield "language", pc.and_(pc.is_valid(pairs["text"]), pc.invert(wanted))

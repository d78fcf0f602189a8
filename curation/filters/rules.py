"""Rules that judge a pair by its own row, before anything is compared or embedded."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.dataset.verdicts import turned_away
from pairloom.curation.filters.blocklists import Blocklists
from pairloom.curation.filters.settings import FilterSettings
from pairloom.curation.text.words import word_counts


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

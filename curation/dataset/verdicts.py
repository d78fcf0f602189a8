"""Gives pairs their verdicts, and finds the samples that remain."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.tables import run_numbers, with_columns
from pairloom.curation.dataset.restored import as_first_judged
from pairloom.curation.dataset.schemas import TEXT


def is_live(pairs: pa.Table) -> pa.ChunkedArray:
    """A pair has no verdict until it is turned away or published."""
    return pc.is_null(pairs["verdict"])


def has_reached(pairs: pa.Table, *reasons: str) -> pa.ChunkedArray:
    """Live pairs, and restored ones that keep one of these reasons. A share of the dataset is a share of both."""
    return pc.or_(is_live(pairs), pc.is_in(pairs["reason"], pa.array(reasons)))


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


class Settled(NamedTuple):
    pairs: pa.Table
    """In input order, with their final verdicts."""
    survivors: pa.Table
    """For each sample, the pair whose image is published, and in `texts` all of the sample's."""


def settle(pairs: pa.Table) -> Settled:
    """Takes pairs as `gather_texts` ordered them."""
    pairs = pairs.combine_chunks()
    live, groups = is_live(pairs).to_numpy(), run_numbers(pairs["sample"])
    live_rows = np.flatnonzero(live)
    live_groups, firsts = np.unique(groups[live_rows], return_index=True)
    own_image = pc.fill_null(pc.equal(pairs["key"], pairs["sample"]), False).to_numpy()
    # The pixels are the group's first row's, even if a filter has dropped that row's text.
    survivors = np.where(own_image[live_rows[firsts]], live_rows[firsts], np.searchsorted(groups, live_groups))
    sample_of = np.zeros(len(pairs), np.int64)
    sample_of[live_rows] = np.searchsorted(live_groups, groups[live_rows])
    same_origin = np.zeros(len(pairs), bool)
    origins = pairs["origin"]
    same_origin[live_rows] = pc.equal(origins.take(live_rows), origins.take(survivors[sample_of[live_rows]]))

    numbers = pc.fill_null(pairs["text_index"], -1).to_numpy()
    numbered = live_rows[numbers[live_rows] >= 0]
    taken = np.sort(numbered[np.unique(groups[numbered] << 32 | numbers[numbered], return_index=True)[1]])
    repeats = live & (numbers >= 0)
    repeats[taken] = False

    reason = pc.if_else(repeats & own_image, "repeated_pair", pairs["reason"])
    reason = pc.if_else(live & own_image & ~same_origin, "exact_duplicate", reason)
    over_cap = live & (numbers < 0) & pc.is_valid(pairs["text"]).to_numpy()
    settled = with_columns(
        pairs,
        sample=pc.if_else(live, pairs["sample"], None),
        verdict=pc.coalesce(pairs["verdict"], pc.if_else(own_image & same_origin & ~repeats, "kept", "merged")),
        reason=reason,
        text_issue=pc.if_else(over_cap, "over_text_cap", pairs["text_issue"]),
    )
    published = pairs.take(survivors)
    settled = as_first_judged(settled)
    texts = _texts(pairs.select(TEXT.names).take(taken), sample_of[taken], published)
    return Settled(settled.sort_by("position"), published.append_column("texts", texts))


def _texts(captions: pa.Table, owners: np.ndarray, survivors: pa.Table) -> pa.ListArray:
    """Each sample's captions, then what was read in its image."""
    has_ocr = np.flatnonzero(pc.not_equal(survivors["ocr"].fill_null(""), ""))
    read = survivors.select(["ocr", "ocr_lang"]).take(has_ocr).columns
    ocr = pa.table([*read, pa.repeat("ocr", len(has_ocr)), pa.nulls(len(has_ocr), pa.float32())], captions.schema)
    owners = np.r_[owners, has_ocr]
    texts = pa.concat_tables([captions, ocr]).take(np.argsort(owners, kind="stable"))
    offsets = np.r_[0, np.bincount(owners, minlength=len(survivors)).cumsum()].astype(np.int32)
    columns = [column.combine_chunks() for column in texts.columns]
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(columns, fields=list(TEXT)))

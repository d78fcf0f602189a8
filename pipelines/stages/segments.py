"""Segments, the unit of work of the stages after `merge`. Stored tables call a segment its `home`."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.tables import run_starts
from pairloom.curation.dataset.verdicts import is_live


class Segment(NamedTuple):
    """The images that the dataset first met in one staging pack, with a table about them."""

    name: str
    table: str
    images: int
    rows: int


def live_samples(pairs: pa.Table) -> pa.Table:
    """For each sample that still has a live pair, the row that addresses its pixels."""
    survivors = pairs.take(run_starts(pairs["sample"]))
    return survivors.filter(pc.is_in(survivors["sample"], pairs.filter(is_live(pairs))["sample"].unique()))

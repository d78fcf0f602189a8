"""A part's regions as a table of their own."""

import pyarrow as pa

from pairloom.curation.dataset.schemas import REGIONS


def regions_table(survivors: pa.Table) -> pa.Table:
    """One row for each entry of the samples' `regions` column."""
    lists = survivors["regions"].combine_chunks()
    owners = survivors["sample"].take(lists.value_parent_indices())
    return pa.Table.from_arrays([owners, *lists.flatten().flatten()], schema=REGIONS)

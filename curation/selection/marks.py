"""A byte that tells a text from the others of its sample, so that a run's log need not hold it."""

import numpy as np
import pyarrow as pa

from pairloom.curation.core.tables import stable_hashes


def text_marks(texts: pa.ListArray) -> np.ndarray:
    """For all the texts of a `texts` column. Above the byte stands how many before it in its sample have the same.

    Unlike a position, it still finds the text in a later version, and seldom finds another if that text is gone.
    """
    checks = stable_hashes(texts.flatten().field("text")) & 0xFF
    alike = texts.value_parent_indices().to_numpy().astype(np.int64) << 8 | checks
    order = np.argsort(alike, kind="stable")
    checks[order] |= (np.arange(len(order)) - np.searchsorted(alike[order], alike[order])) << 8
    return checks.astype(np.int32)

"""What the report says of one part's regions."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.regions.phrases import is_readable

_SHOWN = ["origin", "text", "width", "height", "key", "pack", "offset", "length", "regions"]


def region_counts(survivors: pa.Table) -> dict[str, Any]:
    sizes = pc.list_value_length(survivors["regions"]).to_numpy()
    unread: dict[str, int] = {}
    for text in pc.list_flatten(survivors["texts"]).to_pylist():
        if text["kind"] != "ocr" and not is_readable(text):
            unread[text["lang"]] = unread.get(text["lang"], 0) + 1
    return {"count": int(sizes.sum()), "samples": int(np.count_nonzero(sizes)), "unread_texts": unread}


def region_examples(survivors: pa.Table, count: int) -> list[dict[str, Any]]:
    """Keys are hashes, so the lowest are a fair draw."""
    having = survivors.select(_SHOWN).filter(pc.greater(pc.list_value_length(survivors["regions"]), 0))
    return having.take(pc.sort_indices(having["key"])[:count]).to_pylist()

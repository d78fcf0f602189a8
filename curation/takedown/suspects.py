"""Later images that only a fingerprint ties to a removed one. They are held out until a person has looked at them."""

import json
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.tables import look_up, with_columns
from pairloom.curation.dataset.restored import Earlier
from pairloom.curation.takedown.erasing import emptied, is_erased

REASON = "takedown_suspect"
SUSPECTS = pa.schema([("key", pa.string()), ("detail", pa.string())])


def evidence_for(distances: Mapping[str, int]) -> str:
    """Names the nearest of the removed images that the suspect resembles."""
    bits, removed = min((bits, key) for key, bits in distances.items())
    return json.dumps({"method": "fingerprint", "removed": removed, "distance": bits})


def held_out(pairs: pa.Table, suspects: pa.Table | None) -> pa.Table:
    """Comes before every rule, so that no other reason can bring a suspect's text or picture into a report."""
    if not (suspects := pa.concat_tables([suspects or SUSPECTS.empty_table(), _held_before(pairs)])):
        return pairs
    detail = look_up(pairs["key"], suspects, "key")["detail"]
    rows = pc.and_not(pc.is_valid(detail), is_erased(pairs))
    pairs = emptied(pairs, rows, verdict="dropped", reason=REASON)
    return with_columns(pairs, detail=pc.if_else(rows, detail, pairs["detail"]))


def _held_before(pairs: pa.Table) -> pa.Table:
    """Pairs that were restored from a ledger have no pixels to be checked again."""
    if "earlier" not in pairs.column_names:
        return SUSPECTS.empty_table()
    rows = pairs.select(["key", "earlier"]).filter(pc.match_substring(pairs["earlier"], f'"{REASON}"')).to_pylist()
    earlier = ((row["key"], Earlier(*json.loads(row["earlier"]))) for row in rows)
    return pa.Table.from_pylist(
        [{"key": key, "detail": at.detail} for key, at in earlier if at.reason == REASON], SUSPECTS
    )

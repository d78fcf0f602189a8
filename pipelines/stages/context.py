"""What every stage is given, and how it avoids doing anything twice."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from pairloom.curation import RULES_VERSION
from pairloom.curation.core.blobs import digest
from pairloom.curation.core.store import Store
from pairloom.curation.settings import CurateSettings
from pairloom.curation.takedown.removals import Takedowns


class DryRunSample(NamedTuple):
    """A dry run reads only about this many rows."""

    seed: int
    rows: int


class _Marker(NamedTuple):
    checksum: str
    result: Any


@dataclass(frozen=True)
class JobContext:
    store: Store
    settings: CurateSettings
    takedowns: Takedowns
    trial: DryRunSample | None = None

    def stage_table(self, kind: str, table: pa.Table) -> str:
        return self.store.put_table(f"staging/{kind}", table).path

    def once(
        self, kind: str, inputs: Any, compute: Callable[[], Any], still_valid: Callable[[Any], bool] = lambda _: True
    ) -> Any:
        """Computes a JSON value, unless an earlier job did so from the same inputs and settings."""
        name = f"staging/done/{kind}/{digest(RULES_VERSION, inputs)}.json"
        marker = None
        # A marker that is missing or damaged only costs the work.
        with suppress(FileNotFoundError, ValueError, TypeError):
            marker = _Marker(**json.loads(self.store.read(name)))
        if marker and marker.checksum == digest(marker.result) and still_valid(marker.result):
            return marker.result
        result = compute()
        self.store.write_json(name, _Marker(digest(result), result)._asdict())
        return result

    def table_once(self, kind: str, inputs: Any, compute: Callable[[], pa.Table]) -> str:
        return self.once(kind, inputs, lambda: self.stage_table(kind, compute()), self.store.exists)

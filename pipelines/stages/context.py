"""What every stage is given, and how it avoids doing anything twice."""

from collections.abc import Callable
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
        if self.store.exists(name) and still_valid(result := self.store.read_json(name)):
            return result
        result = compute()
        self.store.write_json(name, result)
        return result

    def table_once(self, kind: str, inputs: Any, compute: Callable[[], pa.Table]) -> str:
        return self.once(kind, inputs, lambda: self.stage_table(kind, compute()), self.store.exists)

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
from pairloom.curation.images.settings import ImageSettings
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
    named_with_ocr: bool = False
    """Whether the dataset began under a release that had `image.ocr` in the names of staged images, and had it on."""

    @property
    def stored_with(self) -> ImageSettings:
        """For the names of staged images. OCR changes no pixel, so turning it on or off must not change them."""
        return self.settings.image.model_copy(update={"ocr": self.named_with_ocr})

    def stage_table(self, kind: str, table: pa.Table) -> str:
        return self.store.put_table(f"staging/{kind}", table).path

    def once(
        self, kind: str, inputs: Any, compute: Callable[[], Any], still_valid: Callable[[Any], bool] = lambda _: True
    ) -> Any:
        """Computes a JSON value, unless an earlier job did so from the same inputs and settings."""
        if (marker := self._marker(kind, inputs)) and still_valid(marker.result):
            return marker.result
        result = compute()
        self.store.write_json(_marker_name(kind, inputs), _Marker(digest(result), result)._asdict())
        return result

    def earlier_result(self, kind: str, inputs: Any) -> Any:
        """What `once` has stored, if anything."""
        return (marker := self._marker(kind, inputs)) and marker.result

    def has_table(self, kind: str, inputs: Any) -> bool:
        """Whether `table_once` would find its table."""
        return bool((marker := self._marker(kind, inputs)) and self.store.exists(marker.result))

    def table_once(self, kind: str, inputs: Any, compute: Callable[[], pa.Table]) -> str:
        return self.once(kind, inputs, lambda: self.stage_table(kind, compute()), self.store.exists)

    def _marker(self, kind: str, inputs: Any) -> _Marker | None:
        # One that is missing or damaged only costs the work.
        with suppress(FileNotFoundError, ValueError, TypeError):
            marker = _Marker(**json.loads(self.store.read(_marker_name(kind, inputs))))
            return marker if marker.checksum == digest(marker.result) else None
        return None


def _marker_name(kind: str, inputs: Any) -> str:
    return f"staging/done/{kind}/{digest(RULES_VERSION, inputs)}.json"

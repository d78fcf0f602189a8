"""What the user asked a curation job for, and what that means on top of an earlier version."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pairloom.curation.config import flattened, resolve, with_absolute_paths
from pairloom.curation.dataset.manifest import Manifest
from pairloom.curation.errors import UsageError
from pairloom.curation.settings import CurateSettings

# A loosened guard must be asked for each time, the machine may change, and each source keeps its own column names.
_FOR_ONE_JOB = ("fetch.", "embed.device", "regions.device", "source.")
_PATHS = (
    "balance.concepts",
    "content.classifier",
    "embed.model",
    "filter.blocked_hashes",
    "filter.blocked_hosts",
    "filter.function",
    "regions.categories",
    "regions.model",
)


@dataclass(frozen=True, kw_only=True)
class Request:
    sources: Sequence[str]
    excluded: Sequence[str]
    settings: Mapping[str, Any]
    """Only those that the user gave, under dotted keys."""

    def settings_after(self, previous: Manifest | None) -> CurateSettings:
        """A version keeps the settings of the one before, so that adding a source cannot undo a filter."""
        earlier = previous.settings if previous else {}
        if earlier.get("filter.function") and "filter.function" not in self.settings:
            # A dataset is data, and may have come from someone else: it never decides what code runs.
            raise UsageError(
                f"this dataset was filtered by {earlier['filter.function']}; "
                "give that filter.function again, or end it with filter.function=null"
            )
        settings = resolve(CurateSettings, earlier, self.settings)
        typed = flattened(settings.model_dump(exclude_unset=True))
        return resolve(
            CurateSettings,
            typed,
            with_absolute_paths({key: typed[key] for key in self.settings if key in typed}, _PATHS),
        )


def remembered(settings: CurateSettings) -> dict[str, Any]:
    flat = flattened(settings.model_dump(mode="json"))
    return {key: value for key, value in flat.items() if not key.startswith(_FOR_ONE_JOB)}

"""What the user asked a curation job for, and what that means on top of an earlier version."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pairloom.curation.core.config import flattened, resolve, with_absolute_paths
from pairloom.curation.core.credentials import applied, masked
from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.curation.dataset.manifest import Manifest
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
    moved: Mapping[str, str] = field(default_factory=dict)
    """Earlier sources, and where they are now."""
    removed: Sequence[str] = ()
    allow_loss: bool = False
    whole_urls: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The sources that were given with a password or signature, by their name without it."""

    @contextmanager
    def with_credentials(self) -> Iterator[None]:
        """Lets the sources be read, and keeps other libraries' errors from quoting how."""
        with applied(self.whole_urls):
            try:
                yield
            except Exception as error:
                if masked(str(error)) != str(error):
                    raise PairloomError(str(error)) from None
                raise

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
        for key, value in remembered(settings).items():
            if masked(str(value)) != str(value):
                raise UsageError(f"{key} is stored with the dataset, so its URL cannot hold a password or signature")
        typed = flattened(settings.model_dump(exclude_unset=True))
        return resolve(
            CurateSettings,
            typed,
            with_absolute_paths({key: typed[key] for key in self.settings if key in typed}, _PATHS),
        )


def remembered(settings: CurateSettings) -> dict[str, Any]:
    flat = flattened(settings.model_dump(mode="json"))
    return {key: value for key, value in flat.items() if not key.startswith(_FOR_ONE_JOB)}

"""What whoever starts the service allows its jobs to do. No request can change it."""

import glob
import posixpath
from contextlib import AbstractContextManager
from typing import Any

from pydantic import BaseModel

from pairloom.curation.core import roots
from pairloom.curation.core.errors import UsageError


class Policy(BaseModel, frozen=True):
    roots: tuple[str, ...]
    """Canonical. A relative location is under the first."""
    models: tuple[str, ...] = ()
    """Hugging Face names that a job may use, beside those that are defaults."""
    fetch: dict[str, Any] = {}
    """`fetch.*` settings for every curation."""
    curate_options: tuple[str, ...] = ()
    train_options: tuple[str, ...] = ()
    slots: int = 2
    private_webhooks: bool = False

    def located(self, location: str) -> str:
        """The one spelling of a location under the roots. What a glob matches is checked by the job."""
        if "://" not in location and not location.startswith("~"):
            location = posixpath.join(self.roots[0], location)
        if not (roots.is_under(location, self.roots) and roots.is_under(roots.canonical(location), self.roots)):
            raise UsageError(f"{location} is outside the service's roots: {', '.join(self.roots)}")
        return roots.canonical(location)

    def located_exactly(self, location: str) -> str:
        """For what must be one file or folder, although fsspec would expand it."""
        if glob.has_magic(found := self.located(location)):
            raise UsageError(f"{found}: only a source may have *, ? or [ in its name")
        return found

    def short_name(self, location: str) -> str:
        """As a request may spell it."""
        return location.removeprefix(posixpath.join(self.roots[0], ""))

    def confining(self) -> AbstractContextManager[None]:
        """A manifest or a link in a dataset must not make the service read its own secrets."""
        return roots.applied(self.roots)

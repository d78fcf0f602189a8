"""Whether a worker can take part in a job."""

from collections.abc import Callable
from importlib.metadata import version

from pairloom.curation.core.store import Store


def objection_to(store: Store, name: str, remedy: str) -> Callable[[], str | None]:
    """A function for a worker to call. It must see the file `name`; `remedy` says how to give it this release.

    A worker with a disk of its own would write where nobody reads, and other code would give other results.
    """
    url, ours = store.url(), version("pairloom")

    # Defined here, so that it travels by value and can say that pairloom is missing.
    def objection() -> str | None:
        try:
            if (theirs := version("pairloom")) != ours:
                return f"it has pairloom {theirs}, and this machine {ours}; {remedy}"
            from pairloom.curation.core.store import Store
        except ImportError:
            return f"it does not have pairloom {ours}; {remedy}"
        try:
            return None if Store(url).exists(name) else "it does not see the same files there"
        except Exception as error:
            return f"it cannot read there: {error}"

    return objection

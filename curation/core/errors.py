"""The failures that users are told about in one line."""

from pairloom.curation.core.credentials import masked


class PairloomError(Exception):
    """A failure whose message is all that the user needs. The command exits 1."""

    def __init__(self, message: str) -> None:
        super().__init__(masked(message))


class UsageError(PairloomError):
    """A mistake in a command or its settings, found before any work starts. The command exits 2."""


class StoreUnavailable(PairloomError, OSError):
    """A remote store refused a request or did not answer it. That says nothing about the file, so nothing is redone."""


class Stopped(KeyboardInterrupt):
    """A signal ended the work, after what could be saved was saved. The command exits with 128 plus its number."""

    def __init__(self, place: str, signal: int) -> None:
        super().__init__(place, signal)
        self.place, self.signal = place, signal

    def __str__(self) -> str:
        return f"stopped; the same command goes on from {self.place}"


class RowFailure(Exception):
    """One input row could not be read, fetched or decoded. The job goes on, and the ledger says why."""

    def __init__(self, reason: str, detail: str = "", *, size: tuple[int, int] | None = None) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = masked(detail)
        self.size = size

"""The failures that users are told about in one line."""


class PairloomError(Exception):
    """A failure whose message is all that the user needs. The command exits 1."""


class UsageError(PairloomError):
    """A mistake in a command or its settings, found before any work starts. The command exits 2."""

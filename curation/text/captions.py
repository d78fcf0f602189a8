"""A text as its source gives it."""

from typing import NamedTuple


class Caption(NamedTuple):
    text: str
    lang: str | None = None
    kind: str = "caption"
    lang_hint: str | None = None
    """The language of the other texts in its column, for a text that is too short to tell its own."""

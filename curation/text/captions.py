"""A text as its source gives it."""

from typing import NamedTuple


class Caption(NamedTuple):
    text: str
    lang: str | None = None
    kind: str = "caption"

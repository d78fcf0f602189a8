"""What every kind of source is read into."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pairloom.curation.errors import RowFailure


class Caption(NamedTuple):
    text: str
    lang: str | None = None
    kind: str = "caption"


@dataclass(kw_only=True, slots=True)
class Record:
    """One input image with its texts. Exactly one of `image`, `url` and `failure` is set."""

    source: str
    origin: str
    captions: list[Caption] = field(default_factory=list)
    image: bytes | None = None
    url: str | None = None
    failure: RowFailure | None = None
    id: str | None = None
    extra: str | None = None
    """The user's other columns, as a JSON object."""
    page_lang: str | None = None


@dataclass(frozen=True, kw_only=True)
class Split:
    """The part of a source that one task reads."""

    location: str
    kind: str
    rows: int
    """An estimate, for progress."""
    part: Any
    """A JSON value that tells the reader of `kind` which part this is."""

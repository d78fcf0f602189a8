"""What every kind of source is read into."""

from dataclasses import dataclass, field
from typing import Any

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.text.captions import Caption

MAX_ROW_LENGTH = 1 << 20


def row_too_long() -> RowFailure:
    return RowFailure("row_too_long", f"over {MAX_ROW_LENGTH:,} characters")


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

    @property
    def ledger_length(self) -> int:
        """Each caption becomes a row of the ledger, with a copy of everything else."""
        copied = len(self.source) + len(self.origin) + len(self.id or "") + len(self.extra or "")
        copied += len(self.page_lang or "")
        return sum(copied + len(text) + len(lang or "") for text, lang, *_ in self.captions) or copied


@dataclass(frozen=True, kw_only=True)
class Split:
    """The part of a source that one task reads."""

    location: str
    kind: str
    rows: int
    """An estimate, for progress."""
    part: Any
    """A JSON value that tells the reader of `kind` which part this is."""
    token: str = field(default="", compare=False)
    """The same for the splits of one plan, which may share the listing of a folder. It says nothing about the data."""

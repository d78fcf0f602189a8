from pydantic import Field, NonNegativeInt

from pairloom.curation.config import Section


class FilterSettings(Section):
    min_side: NonNegativeInt = 32
    """Drop images whose original has a shorter side."""
    max_aspect: float | None = Field(None, ge=1)
    """Drop images whose long side is more than this many times their short side."""
    blank: bool = True
    """Drop images of one flat colour."""
    placeholders: bool = True
    """Drop a picture that comes from many origins under unrelated captions."""
    require_text: bool = False
    """Drop pairs that have no text, or whose text was discarded."""
    languages: tuple[str, ...] = ()
    """Keep only texts in these languages (ISO 639 codes, or `und`). Empty keeps all."""
    blocked_hosts: tuple[str, ...] = ()
    """Drop images from these hosts and their subdomains. `@FILE` names a file with one on each line."""
    blocked_hashes: tuple[str, ...] = ()
    """Drop image files with these SHA-256 sums. `@FILE` names a file with one on each line."""

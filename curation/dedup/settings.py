from pydantic import Field

from pairloom.curation.core.config import Section


class DedupSettings(Section):
    near: bool = True
    """Look for near duplicates."""
    min_agreement: float = Field(0.94, ge=0.85, le=1)
    """How well the fine detail of two aligned images must correlate for them to be copies."""
    min_overlap: float = Field(0.35, ge=0.2, le=1)
    """The share of each image that the other must show; 0.9 keeps crops apart."""
    scan: int = Field(600_000, ge=1)
    """About how many descriptors each image is compared with. A larger dataset is searched in part."""

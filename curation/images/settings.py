from pydantic import Field, NonNegativeInt

from pairloom.curation.core.config import Section


class ImageSettings(Section):
    short_side: NonNegativeInt = 256
    """Stored images shrink to this, aspect kept; 0 keeps their size."""
    quality: int = Field(95, ge=1, le=100)
    """JPEG quality of stored images."""
    ocr: bool = False
    """Read the text in each image (`--ocr`)."""

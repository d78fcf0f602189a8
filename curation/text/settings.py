from pydantic import PositiveInt

from pairloom.curation.config import Section


class TextSettings(Section):
    min_length: PositiveInt = 2
    """Shorter texts are discarded as `too_short`."""
    max_length: PositiveInt = 2000
    """Longer texts are discarded as `too_long`."""

from typing import Self

from pydantic import PositiveInt, model_validator

from pairloom.curation.core.config import Section


class TextSettings(Section):
    min_length: PositiveInt = 2
    """Shorter texts are discarded as `too_short`. A Chinese, Japanese or Korean character counts as two."""
    max_length: PositiveInt = 2000
    """Texts of more characters are discarded as `too_long`."""
    drop_boilerplate: bool = True
    """Discard texts that describe nothing: file names, addresses, "image", "click to enlarge"."""
    mask_contacts: bool = True
    """Replace e-mail addresses with `[email]` and phone numbers with `[phone]`, in texts and in `extra`."""

    @model_validator(mode="after")
    def _lengths_are_in_order(self) -> Self:
        if self.min_length > self.max_length:
            raise ValueError(f"text.min_length={self.min_length} is more than text.max_length={self.max_length}")
        return self

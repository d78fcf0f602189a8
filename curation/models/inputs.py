"""How images and texts become a model's input. Curation, training and evaluation all come through here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import simplejpeg
from PIL import Image
from tokenizers import Tokenizer


@dataclass(frozen=True, kw_only=True)
class Preprocessor:
    image_size: int
    resample: int
    tokenizer_json: str = field(repr=False)
    pad_token: str
    context_length: int

    def pixels(self, jpegs: Sequence[bytes]) -> np.ndarray:
        """Stored JPEGs as uint8 of shape (images, size, size, 3)."""
        size = self.image_size
        return np.stack([self.square(simplejpeg.decode_jpeg(jpeg, min_height=size, min_width=size)) for jpeg in jpegs])

    def square(self, rgb: np.ndarray) -> np.ndarray:
        """SigLIP squeezes the whole picture into its square and crops nothing."""
        return np.asarray(Image.fromarray(rgb).resize((self.image_size, self.image_size), self.resample))

    def tokens(self, texts: Sequence[str]) -> np.ndarray:
        """Token ids of shape (texts, context_length)."""
        tokenizer = _tokenizer(self.tokenizer_json, self.pad_token, self.context_length)
        # The models never saw a capital letter.
        encodings = tokenizer.encode_batch_fast([text.lower() for text in texts])
        return np.array([encoding.ids for encoding in encodings], dtype=np.int64)


@cache
def _tokenizer(tokenizer_json: str, pad_token: str, context_length: int) -> Tokenizer:
    tokenizer = Tokenizer.from_str(tokenizer_json)
    tokenizer.enable_truncation(context_length)
    # The text tower attends to padding and pools the last position, so the length is always the trained one.
    tokenizer.enable_padding(length=context_length, pad_id=tokenizer.token_to_id(pad_token), pad_token=pad_token)
    return tokenizer

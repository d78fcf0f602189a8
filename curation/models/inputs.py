"""How images and texts become a model's input. Curation, training and evaluation all come through here."""

from collections.abc import Callable, Sequence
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
        # The models never saw a capital letter.
        encodings = self._tokenizer().encode_batch_fast([text.lower() for text in texts])
        return np.array([encoding.ids for encoding in encodings], dtype=np.int64)

    @property
    def pad_id(self) -> int:
        return self._tokenizer().encode("").ids[-1]

    def _tokenizer(self) -> Tokenizer:
        return _parsed_tokenizer(self.tokenizer_json, self.pad_token, self.context_length)


@cache
def _parsed_tokenizer(tokenizer_json: str, pad_token: str, context_length: int) -> Tokenizer:
    tokenizer = Tokenizer.from_str(tokenizer_json)
    tokenizer.enable_truncation(context_length)
    # The text tower attends to padding and pools the last position, so the length is always the trained one.
    tokenizer.enable_padding(length=context_length, pad_id=tokenizer.token_to_id(pad_token), pad_token=pad_token)
    return tokenizer


class PixelCache:
    """Keeps the first images that it decodes, up to a budget: a small dataset is then decoded once, not every epoch."""

    def __init__(self, budget_bytes: int = 512 << 20) -> None:
        self._room = budget_bytes
        self._kept: dict[str, np.ndarray] = {}

    def of(
        self, preprocessor: Preprocessor, keys: Sequence[str], read_jpegs: Callable[[list[int]], Sequence[bytes]]
    ) -> np.ndarray:
        """`read_jpegs` is asked for the rows that are not kept."""
        images = [self._kept.get(key) for key in keys]
        if missing := [row for row, image in enumerate(images) if image is None]:
            decoded = preprocessor.pixels(read_jpegs(missing))
            for row, image in zip(missing, decoded, strict=True):
                images[row] = image
            if decoded.nbytes <= self._room:
                self._room -= decoded.nbytes
                self._kept.update(zip((keys[row] for row in missing), decoded, strict=True))
        return np.array(images)

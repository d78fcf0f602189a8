"""How images and texts become a model's input. Curation, training and evaluation all come through here."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Self

import numpy as np
import simplejpeg
from PIL import Image
from tokenizers import Tokenizer

from pairloom.curation.models.naflex import NaFlex

_TORCH_FILTERS: dict[int, str] = {Image.Resampling.BILINEAR: "bilinear", Image.Resampling.BICUBIC: "bicubic"}


@dataclass(frozen=True, kw_only=True)
class Preprocessor:
    image_size: int
    resample: int
    tokenizer_json: bytes = field(repr=False)
    """As a string, Gemma's would take four bytes for each character: 130 MB."""
    pad_token: str
    context_length: int
    naflex: NaFlex | None = None

    @property
    def interpolation(self) -> str:
        return Image.Resampling(self.resample).name.lower()

    @property
    def resizing(self) -> str:
        """In words."""
        if self.naflex:
            return f"{self.interpolation} to at most {self.naflex.length} patches, aspect kept"
        return f"{self.interpolation} to {self.image_size}x{self.image_size}"

    def at_size(self, side: int) -> Self:
        """NaFlex gets as many patches as such a square has."""
        if self.naflex:
            return self.with_length((side // self.naflex.patch_size) ** 2)
        return replace(self, image_size=side)

    def with_length(self, length: int) -> Self:
        assert self.naflex
        return replace(self, naflex=replace(self.naflex, length=length))

    def pixels(self, jpegs: Sequence[bytes]) -> np.ndarray:
        """Stored JPEGs as uint8: of shape (images, size, size, 3), or as `NaFlex.packed` lays them out."""
        # Decoding at a reduced scale is quicker, but blurs in another way: embeddings then agree only to 0.98.
        pictures = map(simplejpeg.decode_jpeg, jpegs)
        return self.stacked([resized(rgb, *self.shape_for(*rgb.shape[:2]), self.resample) for rgb in pictures])

    def prepared(self, rgb: np.ndarray) -> np.ndarray:
        """One image's row of `pixels`. By Pillow itself, so that a model's evaluation scores never move."""
        return self.stacked([_by_pillow(rgb, *self.shape_for(*rgb.shape[:2]), self.resample)])[0]

    def shape_for(self, height: int, width: int) -> tuple[int, int]:
        """Nothing is cropped: a fixed-resolution model squeezes the whole picture into its square."""
        return self.naflex.shape_for(height, width) if self.naflex else (self.image_size, self.image_size)

    def pictures(self, pixels: np.ndarray) -> list[np.ndarray]:
        """Each row of `pixels` with shape (height, width, 3). `stacked` is the way back."""
        return [self.naflex.unpacked(row) if self.naflex else row for row in pixels]

    def stacked(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack([self.naflex.packed(picture) for picture in pictures] if self.naflex else pictures)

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


def resized(rgb: np.ndarray, height: int, width: int, resample: int) -> np.ndarray:
    """With one of Pillow's filters. torch has the two usual ones too: within a level of Pillow's, and much quicker."""
    if resample not in _TORCH_FILTERS:
        return _by_pillow(rgb, height, width, resample)
    if "torch" not in sys.modules:
        return resized_without_torch(rgb, height, width, resample)
    import torch

    image = torch.from_numpy(np.require(rgb, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
    image = torch.nn.functional.interpolate(image, (height, width), mode=_TORCH_FILTERS[resample], antialias=True)
    return image[0].permute(1, 2, 0).contiguous().numpy()


def resized_without_torch(rgb: np.ndarray, height: int, width: int, resample: int) -> np.ndarray:
    """The same bytes, for a process that only decodes: torch would cost it seconds and 200 MB."""
    from cykooz_resizer import FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer

    kernel = FilterType.bilinear if resample == Image.Resampling.BILINEAR else FilterType.catmull_rom
    options = ResizeOptions(resize_alg=ResizeAlg.convolution(kernel), use_alpha=False)
    image, resizer = ImageData(rgb.shape[1], rgb.shape[0], PixelType.U8x3, rgb.tobytes()), Resizer()
    # Across first, as torch does. The other order rounds differently.
    for size in ((width, image.height), (width, height)):
        if size != (image.width, image.height):
            source, image = image, ImageData(*size, PixelType.U8x3)
            resizer.resize(source, image, options)
    return np.frombuffer(image.get_buffer(), np.uint8).reshape(height, width, 3)


def _by_pillow(rgb: np.ndarray, height: int, width: int, resample: int) -> np.ndarray:
    """Across first. Left to itself, Pillow 13.1 chooses the order by the picture's shape."""
    return np.asarray(Image.fromarray(rgb).resize((width, len(rgb)), resample).resize((width, height), resample))


@cache
def _parsed_tokenizer(tokenizer_json: bytes, pad_token: str, context_length: int) -> Tokenizer:
    tokenizer = Tokenizer.from_buffer(tokenizer_json)
    tokenizer.enable_truncation(context_length)
    # The text tower attends to padding and pools the last position, so the length is always the trained one.
    tokenizer.enable_padding(length=context_length, pad_id=tokenizer.token_to_id(pad_token), pad_token=pad_token)
    return tokenizer

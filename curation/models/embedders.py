"""The reference's two towers, as models that a server runs. Each gives `vectors` of unit length."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from pairloom.curation.models.configs import described
from pairloom.curation.models.inputs import Preprocessor
from pairloom.curation.models.serving.model import Arrays, Model, Network

if TYPE_CHECKING:
    from pairloom.curation.models.encoder import Encoder


@dataclass(frozen=True)
class _Embedder(Model):
    folder: str
    revision: str
    precision: str

    @property
    def _preprocessor(self) -> Preprocessor:
        return _preprocessor(self.folder, self.revision)

    def _encoder(self, device: str) -> "Encoder":
        encoder = _encoder(self.folder, self.revision, self.precision, device)
        # With the preprocessor that `prepare` has, so that a tokenizer is parsed once.
        encoder.preprocessor = self._preprocessor
        return encoder


class ImageEmbedder(_Embedder):
    """Takes stored JPEGs."""

    def prepare(self, items: Sequence[bytes]) -> Arrays:
        return {"inputs": self._preprocessor.pixels(items)}

    def load(self, device: str) -> Network:
        return self._encoder(device).image_network()


class TextEmbedder(_Embedder):
    """Takes texts in UTF-8."""

    def prepare(self, items: Sequence[bytes]) -> Arrays:
        return {"inputs": self._preprocessor.tokens([item.decode() for item in items])}

    def load(self, device: str) -> Network:
        if device == "cpu":
            # Parses the tokenizer, which is then shared.
            self.prepare([b""])
        return self._encoder(device).text_network()


@lru_cache(maxsize=2)
def _preprocessor(folder: str, revision: str) -> Preprocessor:
    return described(Path(folder))[1]


@lru_cache(maxsize=1)
def _encoder(folder: str, revision: str, precision: str, device: str) -> "Encoder":
    from pairloom.curation.models.devices import Device
    from pairloom.curation.models.encoder import Encoder
    from pairloom.curation.models.released import load_released

    return Encoder(load_released(Path(folder)), Device(device), precision)

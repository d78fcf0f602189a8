"""The detector's two halves, as models that a server runs."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import simplejpeg

from pairloom.curation.models.inputs import resized
from pairloom.curation.models.serving.model import Arrays, Model, Network
from pairloom.curation.regions.boxes import Candidates

if TYPE_CHECKING:
    from pairloom.curation.regions.detector import Detector

# The detectors were trained on prompts: with bare phrases, far fewer images get a region at the same precision.
PROMPT = "a photo of a {}"
_PHRASE_BATCH = {"cpu": 64, "cuda": 1024}


@dataclass(frozen=True)
class _Half(Model):
    folder: str
    revision: str
    precision: str

    def _detector(self, device: str) -> "Detector":
        return _detector(self.folder, self.revision, self.precision, device)


class BoxFinder(_Half):
    """Takes stored JPEGs. `candidates_in` reads its outputs."""

    def prepare(self, items: Sequence[bytes]) -> Arrays:
        side, resample, keeps_aspect = _square(self.folder, self.revision)
        pixels, filled = np.zeros((len(items), side, side, 3), np.uint8), np.empty((len(items), 2), np.float32)
        for row, rgb in enumerate(map(simplejpeg.decode_jpeg, items)):
            sides = np.array(rgb.shape[1::-1])
            width, height = size = (sides / (sides.max() if keeps_aspect else sides) * side).round().clip(1).astype(int)
            pixels[row, :height, :width], filled[row] = resized(rgb, height, width, resample), size / side
        return {"pixels": pixels, "filled": filled}

    def load(self, device: str) -> Network:
        from pairloom.curation.models.serving.tensors import TorchNetwork

        detector, _ = self._detector(device), _square(self.folder, self.revision)
        return TorchNetwork(detector.candidates, detector.device, detector.batch_size)


def candidates_in(outputs: Arrays) -> Iterator[Candidates]:
    for row, count in enumerate(outputs["counts"]):
        yield Candidates(*(outputs[name][row, :count] for name in Candidates._fields))


class PhraseEmbedder(_Half):
    """Takes phrases in UTF-8, and gives `vectors`. A CPU is quickest if they come in order of length."""

    def prepare(self, items: Sequence[bytes]) -> Arrays:
        tokenizer, length = _tokenizer(self.folder, self.revision)
        texts = [PROMPT.format(item.decode()) for item in items]
        tokens = tokenizer(texts, padding="max_length", truncation=True, max_length=length, return_tensors="np")
        return {"ids": tokens["input_ids"], "lengths": tokens["attention_mask"].sum(1)}

    def load(self, device: str) -> Network:
        from pairloom.curation.models.serving.tensors import TorchNetwork

        detector, _ = self._detector(device), _tokenizer(self.folder, self.revision)
        return TorchNetwork(detector.phrases, detector.device, _PHRASE_BATCH[device])


class _Square(NamedTuple):
    side: int
    resample: int
    keeps_aspect: bool
    """OWL-ViT squeezes a picture into its square. OWLv2 keeps the aspect, and pads below or to the right."""


@lru_cache(maxsize=2)
def _square(folder: str, revision: str) -> _Square:
    config, processor = _config(folder), json.loads(Path(folder, "preprocessor_config.json").read_bytes())
    return _Square(config.vision_config.image_size, processor["resample"], config.model_type == "owlv2")


@lru_cache(maxsize=2)
def _tokenizer(folder: str, revision: str) -> tuple[Any, int]:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    return tokenizer, _config(folder).text_config.max_position_embeddings


def _config(folder: str) -> Any:
    """config.json may leave out whatever equals Transformers' default."""
    import transformers

    return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)


@lru_cache(maxsize=1)
def _detector(folder: str, revision: str, precision: str, device: str) -> "Detector":
    from pairloom.curation.models.devices import Device
    from pairloom.curation.regions.detector import Detector

    return Detector(Path(folder), Device(device), precision)

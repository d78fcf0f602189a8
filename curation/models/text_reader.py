"""OCR as a model that a server runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import simplejpeg

from pairloom.curation.images.ocr import has_gpu_runtime, ocr_engine, read_text
from pairloom.curation.models.serving.model import Arrays, Model, Network, RowTypes, empty_arrays


@dataclass(frozen=True)
class TextReader(Model):
    """Takes one stored JPEG at a time, since each keeps its size. `text_in` reads its outputs."""

    def accelerators(self, device: str) -> list[str]:
        found = super().accelerators(device)
        return found if found and has_gpu_runtime() else []

    def prepare(self, items: Sequence[bytes]) -> Arrays:
        [jpeg] = items
        return {"pixels": simplejpeg.decode_jpeg(jpeg)[None]}

    def load(self, device: str) -> Network:
        return _Reading(on_gpu=device == "cuda")


def text_in(outputs: Arrays) -> str:
    return outputs["text"].tobytes().decode()


class _Reading(Network):
    batch_size = 1

    def __init__(self, on_gpu: bool) -> None:
        self._on_gpu = on_gpu
        ocr_engine(on_gpu)

    def start(self, row_types: RowTypes, rows: int, fill: Callable[[Arrays], None]) -> Callable[[], Arrays]:
        fill(inputs := empty_arrays(row_types, rows))
        text = read_text(inputs["pixels"][0], self._on_gpu)
        return lambda: {"text": np.frombuffer(text.encode(), np.uint8)[None]}

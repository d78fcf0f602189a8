"""The text in an image, read by PP-OCR's small models, which come in the rapidocr wheel."""

import math
import os
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

# The detector takes sides that are multiples of this.
STRIDE = 32
MAX_PIXELS = 1024 * 1024
MIN_SIDE = 8
MIN_CONFIDENCE = 0.8


def read_text(pixels: np.ndarray, on_gpu: bool = False) -> str:
    """Lines in reading order, joined by spaces."""
    height, width, _ = pixels.shape
    if min(height, width) < MIN_SIDE:
        return ""
    scale = min(1, math.sqrt(MAX_PIXELS / (height * width)))
    width, height = (max(1, round(side * scale / STRIDE)) * STRIDE for side in (width, height))
    lines = getattr(ocr_engine(on_gpu)(Image.fromarray(pixels).resize((width, height))), "txts", None) or ()
    text = " ".join(" ".join(lines).split())
    # Textures often pass for a single character.
    return text if sum(map(str.isalnum, text)) > 1 else ""


def has_gpu_runtime() -> bool:
    """Whether onnxruntime-gpu is installed in place of onnxruntime."""
    return "CUDAExecutionProvider" in _runtime().get_available_providers()


def _runtime() -> Any:
    # ONNX Runtime reports usage to its makers unless this is set before it loads.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


@cache
def ocr_engine(on_gpu: bool) -> Any:
    _runtime()
    from rapidocr import RapidOCR

    return RapidOCR(
        params={
            "Global.log_level": "critical",
            "Global.text_score": MIN_CONFIDENCE,
            "Global.use_cls": False,
            "Global.use_preprocess_img": False,
            "Global.use_vertical_padding": False,
            "Det.limit_side_len": STRIDE,
            "Rec.rec_batch_num": 1,
            "EngineConfig.onnxruntime.intra_op_num_threads": 1,
            "EngineConfig.onnxruntime.inter_op_num_threads": 1,
            "EngineConfig.onnxruntime.use_cuda": on_gpu,
        }
    )

"""What a dense probe can predict. Each kind reads its maps, and has a loss and scores.

N: patches. C: cells in a patch. P: pixels. K: the head's outputs. A map has shape (height, width, channels), and is
NaN where it has no answer. A chance level is the score of giving every pixel the same answer.
"""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict

import numpy as np
import torch

from pairloom.curation.core.errors import PairloomError
from pairloom.trainer.evaluation.dense_data import UNLABELLED

_MOST_CLASSES = 4096
_PRIOR_SHARE = 0.5
_VOID_LABEL = 255
_DEPTH_RATIO, _ANGLE_DEGREES = 1.25, 11.25
# A prime, so that the pixels do not line up in columns.
_CHANCE_STRIDE = 17


class Target(ABC):
    """For one fit and one pass over the test images."""

    @abstractmethod
    def read(self, stored: np.ndarray) -> np.ndarray:
        """The map. Raises ValueError if the file is not of this kind."""

    def prepare(self, cells_NC: np.ndarray) -> tuple[np.ndarray, int]:
        """The targets as `errors` takes them, and K."""
        return cells_NC, cells_NC.shape[-1]

    def loss(self, outputs_NK: torch.Tensor, cells_NC: torch.Tensor) -> torch.Tensor:
        return self.errors(outputs_NK, cells_NC.nan_to_num())[~cells_NC[..., 0].isnan()].mean()

    def errors(self, outputs_NK: torch.Tensor, cells_NC: torch.Tensor) -> torch.Tensor:
        return (outputs_NK[:, None] - cells_NC).square().sum(-1)

    def decided(self, outputs: torch.Tensor) -> torch.Tensor:
        """An image's outputs, channels first, as a map has them."""
        return outputs.permute(1, 2, 0)

    @abstractmethod
    def add(self, predicted_P: np.ndarray, true_P: np.ndarray) -> None:
        """Counts one image's pixels that have an answer."""

    @abstractmethod
    def scores(self) -> dict[str, float]: ...


class Segmentation(Target):
    def __init__(self, ignore: int | None = None) -> None:
        self._ignore = ignore
        self._right, self._predicted, self._true = Counter[int](), Counter[int](), Counter[int]()

    def read(self, stored: np.ndarray) -> np.ndarray:
        labels = _one_channel(stored, "labels must be class numbers, in a grey or palette image")
        # 255 means no label in 8-bit images only: in COCO's masks and in 16 bits it may be a class.
        void = _VOID_LABEL if self._ignore is None and stored.dtype == np.uint8 else self._ignore
        return np.where((labels == void) | (labels <= UNLABELLED), np.nan, labels)

    def prepare(self, cells_NC: np.ndarray) -> tuple[np.ndarray, int]:
        self._classes, counts = np.unique(cells_NC[~np.isnan(cells_NC)], return_counts=True)
        # Added to the logits in fitting alone, so the head need not learn to favour common classes: mIoU does not.
        self._head_start_K = torch.from_numpy(_PRIOR_SHARE * np.log(counts / counts.sum())).float()
        if len(self._classes) < 2:
            raise PairloomError("the labels hold one class; if 255 is a class and not `unlabelled`, give --ignore -1")
        if len(self._classes) > _MOST_CLASSES:
            raise PairloomError(f"the labels hold {len(self._classes):,} classes; the limit is {_MOST_CLASSES:,}")
        numbers = np.searchsorted(self._classes, cells_NC).astype(np.float32)
        return np.where(np.isnan(cells_NC), np.nan, numbers), len(self._classes)

    def errors(self, outputs_NK: torch.Tensor, cells_NC: torch.Tensor) -> torch.Tensor:
        return -(outputs_NK + self._head_start_K).log_softmax(1).gather(1, cells_NC[..., 0].long())

    def decided(self, outputs: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self._classes)[outputs.max(0).indices][..., None]

    def add(self, predicted_P: np.ndarray, true_P: np.ndarray) -> None:
        for counter, labels in (
            (self._right, true_P[predicted_P == true_P]),
            (self._predicted, predicted_P),
            (self._true, true_P),
        ):
            counter.update(dict(zip(*np.unique(labels, return_counts=True), strict=True)))

    def scores(self) -> dict[str, float]:
        right, unions = self._right, self._predicted + self._true - self._right
        commonest = max(self._true.values()) / self._true.total()
        return {
            "miou": float(np.mean([right[label] / unions[label] for label in self._true])),
            "pixel_accuracy": float(right.total() / self._true.total()),
            "classes": len(self._true),
            "chance_miou": float(commonest / len(self._true)),
            "chance_pixel_accuracy": float(commonest),
        }


class _PixelMeans(Target):
    def __init__(self) -> None:
        self._sums: dict[str, float] = defaultdict(float)
        self._pixels = Counter[str]()

    def prepare(self, cells_NC: np.ndarray) -> tuple[np.ndarray, int]:
        self._usual = np.nanmean(cells_NC, axis=(0, 1), dtype=np.float64)
        return super().prepare(cells_NC)

    @abstractmethod
    def measures(self, predicted_P: np.ndarray, true_P: np.ndarray) -> dict[str, np.ndarray]: ...

    def add(self, predicted_P: np.ndarray, true_P: np.ndarray) -> None:
        some_P = true_P[::_CHANCE_STRIDE]
        by_chance = self.measures(np.broadcast_to(self._usual, some_P.shape), some_P)
        measures = self.measures(predicted_P, true_P) | {f"chance_{name}": values for name, values in by_chance.items()}
        for name, values in measures.items():
            self._sums[name] += float(values.sum(dtype=np.float64))
            self._pixels[name] += len(values)

    def scores(self) -> dict[str, float]:
        return {name: total / self._pixels[name] for name, total in self._sums.items()}


class Depth(_PixelMeans):
    """Fitted in logarithms, so that the unit does not matter."""

    def read(self, stored: np.ndarray) -> np.ndarray:
        depth = _one_channel(stored, "depth must be one number for each pixel, and not a colour map")
        return np.log(np.where(np.isfinite(depth) & (depth > 0), depth, np.nan))

    def measures(self, predicted_P: np.ndarray, true_P: np.ndarray) -> dict[str, np.ndarray]:
        return {
            "rmse": np.square(np.exp(predicted_P) - np.exp(true_P)),
            "relative_error": np.abs(np.expm1(predicted_P - true_P)),
            "delta1": np.abs(predicted_P - true_P) < np.log(_DEPTH_RATIO),
        }

    def scores(self) -> dict[str, float]:
        means = super().scores()
        return means | {name: means[name] ** 0.5 for name in ("rmse", "chance_rmse")}


class Normals(_PixelMeans):
    def read(self, stored: np.ndarray) -> np.ndarray:
        if stored.ndim != 3 or stored.shape[2] not in (3, 4):
            raise ValueError("normals must be three numbers for each pixel")
        normals = (stored[..., :3] / 127.5 - 1 if stored.dtype == np.uint8 else stored[..., :3]).astype(np.float32)
        lengths = np.linalg.norm(normals, axis=2, keepdims=True)
        # Black, grey and zero, the usual marks for no answer, are all far from unit length.
        return normals / np.where(np.abs(lengths - 1) < 0.2, lengths, np.nan)

    def measures(self, predicted_P: np.ndarray, true_P: np.ndarray) -> dict[str, np.ndarray]:
        cosines = (predicted_P * true_P).sum(1) / np.linalg.norm(predicted_P, axis=1).clip(1e-12)
        angles = np.degrees(np.arccos(cosines.clip(-1, 1)))
        return {"mean_angle": angles, "within_11_degrees": angles < _ANGLE_DEGREES}


def _one_channel(stored: np.ndarray, complaint: str) -> np.ndarray:
    """Grey that was saved as RGB counts as one channel."""
    channels = np.atleast_3d(stored)[..., :3]
    if stored.ndim not in (2, 3) or not np.array_equal(
        channels, np.broadcast_to(channels[..., :1], channels.shape), True
    ):
        raise ValueError(complaint)
    return channels[..., :1].astype(np.float32)

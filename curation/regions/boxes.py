"""What the detector saw in an image, in a form that any phrase can be matched against later."""

from typing import NamedTuple

import numpy as np


class Candidates(NamedTuple):
    """A box's logit for a phrase is `scale * (direction @ phrase) + bias`."""

    boxes: np.ndarray
    """(boxes, 4): x0, y0, x1, y1, from 0 to 1."""
    directions: np.ndarray
    """(boxes, width), int8."""
    scales: np.ndarray
    biases: np.ndarray

    def scores(self, phrases: np.ndarray) -> np.ndarray:
        """The probability of each box (rows) for each phrase embedding (columns)."""
        products = self.directions.astype(np.float64) @ phrases.astype(np.float64).T
        return (1 + np.tanh((products * self.scales[:, None] + self.biases[:, None]) / 2)) / 2


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    corners = np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:])
    return areas(np.concatenate(corners, axis=-1))


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union. The two arrays of boxes broadcast."""
    shared = intersections(first, second)
    return shared / (areas(first) + areas(second) - shared).clip(1e-12)

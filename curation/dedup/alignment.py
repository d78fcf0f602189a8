"""Finds the affine map that lays one picture over another: any crop, scale, aspect, mirror, turn and small tilt.

Maps are 3 x 3 matrices from the first picture's pixel coordinates to the second's.
"""

from collections.abc import Iterator
from functools import cache

import cv2
import numpy as np

from pairloom.curation.dedup.picture import Picture
from pairloom.curation.dedup.pixels import evened_detail, resized, smoothed, warped
from pairloom.curation.dedup.windows import ORIENTATIONS, Orientation, WindowGrid, lean_of

MIN_FRAME_CORRELATION = 0.8
MIN_WINDOW_CORRELATION = 0.7
MIN_AGREEING_WINDOWS = 5
MIN_TRACKED_POINTS = 8
TRACKING_SIDE = 128


def alignments(first: Picture, second: Picture) -> Iterator[np.ndarray]:
    """Plausible maps, cheapest first. Unrelated pictures usually give none."""
    orientation, correlation = _best_orientation(first.thumbnail, second.thumbnail)
    if correlation >= MIN_FRAME_CORRELATION:
        yield from _refined(first, second, orientation.on_unit_square(), rounds=1 if correlation > 0.97 else 2)
    on_unit_square = _match_windows(first, second)
    if on_unit_square is not None:
        yield from _refined(first, second, on_unit_square, rounds=2)


def frames_match(first: Picture, second: Picture) -> bool:
    """Whether the two whole frames, upright, have much the same light and dark."""
    one, other = (resized(picture.grey, 32, 32).astype(np.float32) for picture in (first, second))
    return float(np.vdot(_pattern(one), _pattern(other))) >= MIN_FRAME_CORRELATION


def frame_to_frame(first: Picture, second: Picture) -> np.ndarray:
    return second.frame.from_unit_square() @ np.linalg.inv(first.frame.from_unit_square())


def _pattern(thumbnail: np.ndarray) -> np.ndarray:
    small = resized(thumbnail, 32, 32)
    detail = small - smoothed(small, 2)
    return detail / (np.linalg.norm(detail) + 1e-3)


def _best_orientation(first: np.ndarray, second: np.ndarray) -> tuple[Orientation, float]:
    first, second = _pattern(first), _pattern(second)
    correlations = [float(np.vdot(orientation.apply(first), second)) for orientation in ORIENTATIONS]
    return ORIENTATIONS[int(np.argmax(correlations))], max(correlations)


@cache
def _sparse_grid(lean: int) -> tuple[WindowGrid, np.ndarray]:
    grid = WindowGrid(lean, smallest=0.08, sizes=1, stretch=0, spacing=1.7, order=6)
    return grid, np.stack([grid.reorientation(orientation) for orientation in ORIENTATIONS])


@cache
def _dense_grid(lean: int) -> WindowGrid:
    return WindowGrid(lean, smallest=0.0476, sizes=7, stretch=2, spacing=0.7, order=6)


def _match_windows(first: Picture, second: Picture) -> np.ndarray | None:
    """Looks for a few windows of `first` among all windows of `second`, so no keypoint has to be found twice."""
    (sparse, reorientations), dense = _sparse_grid(lean_of(first.content)), _dense_grid(lean_of(second.content))
    wanted = _unit_columns(sparse.coefficients(evened_detail(first.thumbnail)))
    offered = _unit_columns(dense.coefficients(evened_detail(second.thumbnail)))
    # The middle windows settle the orientation; only that one is searched in full.
    middle = np.abs(sparse.centres - 0.5).max(axis=1) < 0.25
    in_each_orientation = (reorientations @ wanted[:, middle]).transpose(0, 2, 1).reshape(-1, len(wanted))
    best = (in_each_orientation @ offered).max(axis=1).reshape(len(ORIENTATIONS), -1)
    orientation = int(np.argmax((best**8).sum(axis=1)))

    correlations = (reorientations[orientation] @ wanted).T @ offered
    found = correlations.max(axis=1) >= MIN_WINDOW_CORRELATION
    if found.sum() < MIN_AGREEING_WINDOWS:
        return None
    matrix, agreeing = _fit(sparse.centres[found], dense.centres[correlations.argmax(axis=1)[found]], tolerance=0.035)
    if matrix is None or agreeing < MIN_AGREEING_WINDOWS:
        return None
    stretch = matrix[:2, :2] @ ORIENTATIONS[orientation].on_unit_square()[:2, :2].T
    plausible = (np.abs(np.log2(np.maximum(np.diag(stretch), 1e-3))) < 1.3).all()
    return matrix if plausible and max(abs(stretch[0, 1]), abs(stretch[1, 0])) < 0.5 else None


def _unit_columns(coefficients: np.ndarray) -> np.ndarray:
    return coefficients / (np.sqrt(np.einsum("cw,cw->w", coefficients, coefficients)) + 1e-2)


def _refined(first: Picture, second: Picture, on_unit_square: np.ndarray, rounds: int) -> Iterator[np.ndarray]:
    """Corrects a map between the two contents by tracking a grid of points; yields nothing if they do not agree."""
    side = TRACKING_SIDE
    to_unit_square = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, side]]) / side
    to_second = second.content.from_unit_square() @ on_unit_square @ to_unit_square
    fixed = _trackable(resized(first.content.cut(first.grey), side, side))
    points = (np.mgrid[0:8, 0:8].reshape(2, -1).T * 15 + 11).astype(np.float32)
    for remaining in reversed(range(rounds)):
        moving = _trackable(warped(second.grey, to_second, side, side))
        tracked, status, _ = cv2.calcOpticalFlowPyrLK(
            fixed, moving, points, None, winSize=(16, 16), maxLevel=remaining, criteria=(3, 8, 0.03)
        )
        found = status.ravel() == 1
        if found.sum() < MIN_TRACKED_POINTS:
            return
        correction, agreeing = _fit(points[found], tracked[found], tolerance=1.0 if remaining else 0.4)
        if correction is None or agreeing < max(MIN_TRACKED_POINTS, 0.2 * found.sum()):
            return
        to_second = to_second @ correction
    yield to_second @ np.linalg.inv(first.content.from_unit_square() @ to_unit_square)


def _trackable(grey: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(evened_detail(smoothed(grey.astype(np.float32), 0.8)), alpha=32, beta=128)


def _fit(source: np.ndarray, target: np.ndarray, tolerance: float) -> tuple[np.ndarray | None, int]:
    # OpenCV seeds each RANSAC run with a constant, so the fit is reproducible.
    matrix, inliers = cv2.estimateAffine2D(source, target, ransacReprojThreshold=tolerance, maxIters=300)
    if matrix is None or not np.isfinite(matrix).all() or abs(np.linalg.det(matrix[:, :2])) < 0.1:
        return None, 0
    return np.vstack([matrix, [0, 0, 1]]), int(inliers.sum())

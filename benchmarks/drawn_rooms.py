"""Balls on a tiled floor before a slanted wall, ray-traced, so that each pixel's depth and normal are known."""

from pathlib import Path

import numpy as np
from PIL import Image

SIDE = 224


def drawn_room(seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """RGB, depth along the view in metres, and normals in the camera's frame: x right, y down, z ahead."""
    rng = np.random.default_rng(seed)
    across = (np.arange(SIDE) + 0.5) / SIDE - 0.5
    rays = np.dstack([*np.meshgrid(across, across), np.ones((SIDE, SIDE))])
    pitch, turn, height = rng.uniform(0.05, 0.5), rng.uniform(-0.7, 0.7), 1.5
    up, ahead = np.array([0, -np.cos(pitch), -np.sin(pitch)]), np.array([0, -np.sin(pitch), np.cos(pitch)])
    right = np.array([1.0, 0, 0])
    depth, normals, colours = np.full((SIDE, SIDE), np.inf), np.zeros_like(rays), np.zeros_like(rays)

    def add(distance: np.ndarray, normal: np.ndarray, colour: np.ndarray) -> None:
        nearer = (distance > 0) & (distance < depth)
        for target, value in ((depth, distance), (normals, normal), (colours, colour)):
            target[nearer] = np.broadcast_to(value, target.shape)[nearer]

    wall = np.sin(turn) * right - np.cos(turn) * ahead
    for normal, offset, axes in ((up, height, (right, ahead)), (wall, rng.uniform(4, 7), (up, np.cross(up, wall)))):
        distance = -offset / (rays @ normal)
        tiles = sum(np.floor(2 * distance * (rays @ axis)) for axis in axes) % 2
        add(distance, normal, (0.7 + 0.3 * tiles[..., None]) * rng.uniform(0.4, 1, 3))
    for _ in range(3):
        radius = rng.uniform(0.35, 0.6)
        centre = rng.uniform(-1.3, 1.3) * right + rng.uniform(2.2, 4) * ahead + (radius - height) * up
        lengths, along = (rays**2).sum(2), rays @ centre
        gap = along**2 - lengths * (centre @ centre - radius**2)
        distance = np.where(gap > 0, (along - np.sqrt(gap.clip(0))) / lengths, -1)
        add(distance, (distance[..., None] * rays - centre) / radius, rng.uniform(0.1, 1, 3))
    light = 0.35 + 0.65 * (normals @ np.array([-0.4, -0.7, -0.59])).clip(0, 1)
    return (255 * colours * light[..., None]).astype(np.uint8), depth, normals


def write_rooms(folder: Path, count: int) -> Path:
    for name in ("images", "depth", "normals"):
        (folder / name).mkdir(parents=True)
    for seed in range(count):
        rgb, depth, normals = drawn_room(seed)
        Image.fromarray(rgb).save(folder / f"images/{seed:04}.png")
        np.save(folder / f"depth/{seed:04}.npy", depth.astype(np.float32))
        Image.fromarray(((normals + 1) * 127.5).round().astype(np.uint8)).save(folder / f"normals/{seed:04}.png")
    return folder

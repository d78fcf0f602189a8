"""One linear head on a frozen tower's patches, each joined to its image's pooled features, as in SigLIP 2."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import IO, NamedTuple

import numpy as np
import torch
from PIL import Image

from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.curation.core.locations import Location
from pairloom.curation.models.encoder import Encoder
from pairloom.trainer.evaluation.dense_data import Example, dense_examples
from pairloom.trainer.evaluation.dense_targets import Depth, Normals, Segmentation, Target
from pairloom.trainer.evaluation.features import load_encoder, pixel_batches
from pairloom.trainer.evaluation.files import held_out, read_files
from pairloom.trainer.evaluation.heads import Head, fit_head

# A patch is fitted to this many target pixels across and down.
_CELLS = 4
# An image's patches share its pooled features, so at full strength a head learns a few hundred images by heart.
_POOLED_SPREAD = 0.1
# Larger test maps are scored on every second or third pixel, which bounds the memory of a map with many classes.
_LONGEST_SCORED_SIDE = 1024


def evaluate_dense(
    model: Location,
    kind: str,
    data: Location,
    *,
    test: Location | None = None,
    images: Location | None = None,
    ignore: int | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> dict[str, float]:
    """`kind` is segmentation, depth or normals. Fits on `data`, and scores on `test`, or else on every fifth image."""
    return DenseProbe(kind, data, test, images, ignore).scores(load_encoder(model, device, precision))


class _Encoded(NamedTuple):
    patches: np.ndarray
    """(rows, columns, width)."""
    pooled: np.ndarray
    target: np.ndarray


class DenseProbe:
    def __init__(
        self,
        kind: str,
        data: Location,
        test: Location | None = None,
        images: Location | None = None,
        ignore: int | None = None,
    ) -> None:
        kinds: dict[str, Callable[[], Target]] = {
            "segmentation": partial(Segmentation, ignore),
            "depth": Depth,
            "normals": Normals,
        }
        if kind not in kinds:
            raise UsageError(f"a dense probe predicts {', '.join(kinds)}; not {kind!r}")
        self._new_target, examples = kinds[kind], dense_examples(kind, data, images)
        self._fitted, self._scored = (examples, dense_examples(kind, test, images)) if test else held_out(examples)
        _map_of(examples[0], self._new_target())

    def scores(self, encoder: Encoder) -> dict[str, float]:
        target, count = self._new_target(), 0
        # On disk: twenty thousand images have 6 GB of B/16 features.
        with tempfile.TemporaryFile() as scratch:
            head = _fitted_head(_encoded(encoder, self._fitted, target), target, scratch)
        for patches, pooled, true in _encoded(encoder, self._scored, target):
            step = -(-max(true.shape[:2]) // _LONGEST_SCORED_SIDE)
            true = true[step // 2 :: step, step // 2 :: step]
            outputs = head(np.concatenate([patches, np.broadcast_to(pooled, patches.shape)], axis=2))
            enlarged = torch.nn.functional.interpolate(outputs.permute(2, 0, 1)[None], true.shape[:2], mode="bilinear")
            known = ~np.isnan(true[..., 0])
            target.add(target.decided(enlarged[0]).numpy()[known], true[known])
            count += bool(known.any())
        if not count:
            raise PairloomError("no pixel of the test images has an answer")
        return target.scores() | {"images": count}


def _encoded(encoder: Encoder, examples: Sequence[Example], target: Target) -> Iterator[_Encoded]:
    files = read_files(examples[0].volume, (example.image for example in examples))
    for numbers, pixels in pixel_batches(encoder.preprocessor, files, len(examples)):
        pictures = encoder.preprocessor.pictures(pixels)
        for number, picture, tokens, pooled in zip(numbers, pictures, *encoder.patches(pixels), strict=True):
            rows, columns = (side // encoder.architecture.patch_size for side in picture.shape[:2])
            yield _Encoded(
                tokens[: rows * columns].reshape(rows, columns, -1), pooled, _map_of(examples[number], target)
            )


def _map_of(example: Example, target: Target) -> np.ndarray:
    try:
        return target.read(example.target())
    except (ValueError, OSError, EOFError, OverflowError, Image.DecompressionBombError) as error:
        raise PairloomError(f"cannot use {example.target_name}: {error}") from None


def _fitted_head(images: Iterator[_Encoded], target: Target, scratch: IO[bytes]) -> Head:
    pooled, cells = [], []
    for image in images:
        of_image = patch_cells(image.target, *image.patches.shape[:2])
        has_answer = ~np.isnan(of_image[..., 0]).all(1)
        scratch.write(image.patches.reshape(len(of_image), -1)[has_answer].astype(np.float16).tobytes())
        pooled.append(image.pooled)
        cells.append(of_image[has_answer])
    scratch.flush()
    owners, pooled_matrix = np.repeat(np.arange(len(cells)), list(map(len, cells))), np.stack(pooled)
    if not len(owners):
        raise PairloomError("no pixel of the images to fit on has an answer")
    patches = np.memmap(scratch, np.float16, "r").reshape(len(owners), -1)
    targets, outputs = target.prepare(np.concatenate(cells))
    spread = np.repeat([1, _POOLED_SPREAD], [patches.shape[1], pooled_matrix.shape[1]])

    def features_of(rows: np.ndarray) -> np.ndarray:
        return np.hstack([patches[rows], pooled_matrix[owners[rows]]])

    return fit_head(features_of, targets, outputs, target.loss, spread)


def patch_cells(target: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Evenly spread pixels of a map, with shape (patches, cells, channels)."""
    down, across = (
        ((np.arange(count * _CELLS) + 0.5) * side / (count * _CELLS)).astype(int)
        for count, side in zip((rows, columns), target.shape, strict=False)
    )
    spread = target[down][:, across].reshape(rows, _CELLS, columns, _CELLS, -1)
    return spread.swapaxes(1, 2).reshape(rows * columns, _CELLS**2, -1)

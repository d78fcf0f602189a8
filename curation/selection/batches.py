"""The stream of batches for a loop that is not ours."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch.nn.functional import normalize

from pairloom.curation.core.errors import UsageError
from pairloom.curation.models.inputs import Preprocessor
from pairloom.curation.selection.decoders import Decoders, row_shape
from pairloom.curation.selection.embedded import Embedded, joined
from pairloom.curation.selection.local import LocalScorers
from pairloom.curation.selection.peers import Peers
from pairloom.curation.selection.pinning import OwnGpu
from pairloom.curation.selection.plan import ScoringJob, plan_scoring
from pairloom.curation.selection.prefetch import prefetched
from pairloom.curation.selection.receiver import Receiver
from pairloom.curation.selection.scorer import ScoringModel

StudentFunction = Callable[[torch.Tensor, list[str]], Sequence[Any]]


class Batch(NamedTuple):
    """One rank's rows of a step."""

    step: int
    images: torch.Tensor
    """uint8 RGB of shape (rows, 3, side, side), with its channels last in memory. Pinned if there is a GPU."""
    texts: list[str]
    samples: list[str]


def batches_of(
    job: ScoringJob,
    rank: int,
    first_step: int,
    preprocessor: Preprocessor,
    student: StudentFunction | None,
    processes: int,
) -> Generator[Batch]:
    steps, settings, gpu = range(first_step, job.steps + 1), job.settings, OwnGpu(job.device == "cuda")
    with ExitStack() as stack:
        # First, so that they start while the dataset is looked at.
        decoders = stack.enter_context(closing(Decoders(processes)))
        plan = plan_scoring(job)

        def batch(
            step: int, pairs: pa.Table, jpegs: list[bytes], known: Mapping[str, np.ndarray] | None = None
        ) -> Batch:
            keys, images = pairs["sample"].to_pylist(), gpu.empty((len(pairs), *row_shape(preprocessor)))
            decoders.pixels(preprocessor, keys, jpegs, images.numpy(), known)
            return Batch(step, images.permute(0, 3, 1, 2), pairs["text"].to_pylist(), keys)

        if settings.reads_pixels:
            peers = stack.enter_context(closing(Peers(plan, rank, decoders)))
            seen_as = preprocessor.at_size(settings.image_size or preprocessor.image_size)
            caller = _Caller(student, job.batch_size // job.ranks) if student and settings.uses_student else None
            for step in steps:
                pairs, jpegs = peers.chosen(step, ScoringModel(seen_as, caller.embed) if caller else None)
                yield batch(step, pairs, jpegs, caller.seen if caller and seen_as == preprocessor else None)
            return

        receiver = stack.enter_context(closing(Receiver(plan, rank)))
        scorers = stack.enter_context(closing(LocalScorers(plan, receiver)))

        def without_pixels(step: int) -> Batch:
            with gpu.current():
                delivery = scorers.request(step)() if settings.needs_scorers else receiver.unaided(step)
            return batch(step, delivery.pairs, delivery.jpegs)

        yield from prefetched(steps, settings.ahead, lambda step: partial(without_pixels, step))


class _Caller:
    """Asks the user's student, about no more pairs at once than it trains on."""

    def __init__(self, student: StudentFunction, rows: int) -> None:
        self._student, self._rows = student, rows
        self.seen: dict[str, np.ndarray] = {}
        """The last candidates' pixels, among which are most of the batch's."""

    def embed(self, pixels: np.ndarray, pairs: pa.Table) -> Embedded:
        self.seen = dict(zip(pairs["sample"].to_pylist(), pixels, strict=True))
        images, texts = torch.from_numpy(pixels).permute(0, 3, 1, 2), pairs["text"].to_pylist()
        spans = (slice(start, start + self._rows) for start in range(0, len(texts), self._rows))
        return joined([self._asked(images[span], texts[span]) for span in spans])

    @torch.no_grad()
    def _asked(self, images: torch.Tensor, texts: list[str]) -> Embedded:
        answer = self._student(images, texts)
        if not (isinstance(answer, Sequence) and len(answer) == 4 and all(part is not None for part in answer)):
            raise UsageError("`student` must return image embeddings, text embeddings, a scale and a bias")
        sides = [torch.as_tensor(side).float() for side in answer[:2]]
        if sides[0].shape != sides[1].shape or sides[0].shape[:-1] != (len(texts),):
            shapes = " and ".join(str(tuple(side.shape)) for side in sides)
            raise UsageError(f"`student` was given {len(texts)} pairs, and returned embeddings of shapes {shapes}")
        image, text = (normalize(side).cpu().numpy() for side in sides)
        scale, bias = map(float, answer[2:])
        if not np.isfinite(image.sum() + text.sum() + scale + bias):
            raise UsageError("`student` returned numbers that are not finite")
        return Embedded(image, text, scale, bias)

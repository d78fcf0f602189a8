"""`batches`: what our trainer is fed, for any PyTorch loop."""

import os
from collections.abc import Generator, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import loky
import torch.distributed as dist
from PIL import Image
from pydantic import NonNegativeInt, PositiveInt

from pairloom.curation.core.config import Section, flattened, resolve
from pairloom.curation.core.errors import UsageError
from pairloom.curation.core.locations import Location, listed
from pairloom.curation.dataset.reader import open_dataset
from pairloom.curation.models.devices import Device, available_kind
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.models.inputs import Preprocessor
from pairloom.curation.selection.batches import Batch, StudentFunction, batches_of
from pairloom.curation.selection.plan import ScoringJob
from pairloom.curation.selection.settings import SelectionSettings
from pairloom.curation.selection.shares import check_same_reference, check_size, usable_count

_MOST_PROCESSES = 16


class _Settings(Section):
    seed: NonNegativeInt = 0
    selection: SelectionSettings = SelectionSettings()


class _Arguments(Section):
    batch_size: PositiveInt
    steps: PositiveInt
    image_size: PositiveInt
    interpolation: Literal["bilinear", "bicubic"]
    first_step: PositiveInt
    rank: NonNegativeInt
    ranks: PositiveInt
    processes: NonNegativeInt


def batches(
    dataset: Location | Sequence[Location],
    *,
    batch_size: int,
    steps: int,
    image_size: int = 224,
    settings: Mapping[str, Any] | None = None,
    student: StudentFunction | None = None,
    first_step: int = 1,
    interpolation: Literal["bilinear", "bicubic"] = "bilinear",
    rank: int | None = None,
    ranks: int | None = None,
    processes: int | None = None,
) -> Generator[Batch]:
    """This rank's rows of the batches from `first_step` to `steps`. `batch_size` counts the rows of all ranks.

    `settings` takes `seed` and `selection.*`. The policy is `learnability` with a `student`, and `uniform` without.
    `student(images, texts)` returns image embeddings, text embeddings, and the scale and bias of its sigmoid loss.
    `rank` and `ranks` are those of `torch.distributed`, and the `processes` that decode share the host's cores.
    """
    if (rank is None) != (ranks is None):
        raise UsageError("give both rank and ranks, or neither")
    if rank is None or ranks is None:
        rank, ranks = _own_place()
    if processes is None:
        processes = min(_MOST_PROCESSES, max(1, loky.cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", ranks))))
    sizes = {"batch_size": batch_size, "steps": steps, "image_size": image_size, "first_step": first_step}
    resolve(_Arguments, sizes, {"interpolation": interpolation, "rank": rank, "ranks": ranks, "processes": processes})
    if batch_size % ranks or rank >= ranks:
        raise UsageError(f"batch_size={batch_size} must be a multiple of ranks={ranks}, and rank={rank} below it")
    given = flattened(settings or {})
    resolved = resolve(_Settings, {} if student else {"selection.policy": "uniform"}, given)
    opened = listed(dataset, open_dataset)
    selection = resolved.selection.fitted(usable_count(opened, resolved.selection), steps * batch_size)
    if selection.uses_student and not student:
        raise UsageError(f"selection.policy={selection.policy} asks the model that you train: pass it as `student`")
    check_same_reference(opened, selection)
    if selection.reads_pixels:
        if "selection.scorers" in given and selection.scorers != ranks:
            raise UsageError(f"each rank is a scorer here, so selection.scorers can only be {ranks}")
        if ranks > 1 and not (dist.is_initialized() and (rank, ranks) == _own_place()):
            raise UsageError(f"selection.policy={selection.policy} needs the ranks of torch.distributed's own group")
        selection = selection.model_copy(update={"scorers": ranks})
    check_size(opened, selection, batch_size)
    is_live = selection.uses_reference and not selection.uses_cache
    job = ScoringJob(
        datasets=opened,
        settings=selection,
        batch_size=batch_size,
        steps=steps,
        ranks=ranks,
        seed=resolved.seed,
        reference=partial(_reference, selection) if is_live else None,
        device="cuda" if available_kind("auto") == "cuda" else "cpu",
    )
    resample = int(Image.Resampling[interpolation.upper()])
    pixels_only = Preprocessor(
        image_size=image_size, resample=resample, tokenizer_json=b"", pad_token="", context_length=0
    )
    return batches_of(job, rank, first_step, pixels_only, student, processes)


def _own_place() -> tuple[int, int]:
    """A launcher such as torchrun names it before there is a group."""
    if dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))


def _reference(selection: SelectionSettings, device: Device) -> Encoder:
    from pairloom.trainer.model.loading import load_model

    assert selection.reference
    return Encoder(load_model(selection.reference), device)

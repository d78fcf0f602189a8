"""Tensors between the training ranks. Those of XLA stand for all ranks' rows already, and XLA moves them itself."""

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

LONGEST_WAIT = timedelta(hours=1)
"""The others wait while the first rank evaluates, which may outlast NCCL's own ten minutes."""
Group = dist.ProcessGroup | None
"""None stands for a rank that is alone."""


def rank_count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def own_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def row_parts(tensor: torch.Tensor) -> int:
    """How many tensors like this one, each on its own rank, make up the whole batch's."""
    return 1 if tensor.device.type == "xla" else rank_count()


def first_row(rows: torch.Tensor) -> int:
    """Where these start in `all_rows`."""
    return own_rank() * len(rows) if row_parts(rows) > 1 else 0


def host_group() -> Group:
    """All ranks, for tensors on the host. Each thread that speaks to the others needs its own."""
    return dist.new_group(backend="gloo", timeout=LONGEST_WAIT) if rank_count() > 1 else None  # type: ignore[return-value]


def wait_for_all(group: Group) -> None:
    largest(0, group)


def largest(number: int, group: Group) -> int:
    """Of those that the ranks give."""
    if not group:
        return number
    dist.all_reduce(tensor := torch.tensor(number), dist.ReduceOp.MAX, group)
    return int(tensor)


def mean_over_ranks(tensor: torch.Tensor) -> torch.Tensor:
    """Without a gradient."""
    if row_parts(tensor) == 1:
        return tensor.detach()
    total = tensor.detach().clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total / rank_count()


def passed_on(tensor: torch.Tensor) -> torch.Tensor:
    """Sends this to the next rank of the ring, and returns what the one before sent."""
    if row_parts(tensor) == 1:
        return tensor
    sent = tensor.contiguous()
    received = torch.empty_like(sent)
    after, before = ((own_rank() + offset) % rank_count() for offset in (1, -1))
    for transfer in dist.batch_isend_irecv(
        [dist.P2POp(dist.isend, sent, after), dist.P2POp(dist.irecv, received, before)]
    ):
        transfer.wait()
    return received


def all_rows(rows: torch.Tensor) -> torch.Tensor:
    """Every rank's rows in order."""
    return _GatherRows.apply(rows) if row_parts(rows) > 1 else rows


class _GatherRows(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: torch.Tensor) -> torch.Tensor:
        gathered = rows.new_empty(rank_count() * len(rows), *rows.shape[1:])
        dist.all_gather_into_tensor(gathered, rows.contiguous())
        return gathered

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        # Every rank's loss pulls on these rows, so the gradients are summed before the local slice is cut.
        return (mean_over_ranks(gradient) * rank_count()).chunk(rank_count())[own_rank()]

"""The sigmoid loss. N: this rank's pairs. M: the pairs of all ranks. D: embedding width."""

from typing import Any

import torch
import torch.distributed as dist
from torch.nn.functional import softplus


def sigmoid_loss(
    image_ND: torch.Tensor, text_ND: torch.Tensor, log_scale: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    """This rank's rows of the loss matrix. The mean over ranks is the loss of the whole batch."""
    count = len(image_ND)
    text_MD, first = (_GatherRows.apply(text_ND), dist.get_rank() * count) if dist.is_initialized() else (text_ND, 0)
    logits_NM = image_ND @ text_MD.T * log_scale.exp() + bias
    matching_N = (image_ND * text_MD[first : first + count]).sum(1) * log_scale.exp() + bias
    # Every entry is counted as a negative, then the matching ones are turned: softplus(-x) = softplus(x) - x.
    return (softplus(logits_NM).sum() - matching_N.sum()) / count


class _GatherRows(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: torch.Tensor) -> torch.Tensor:
        gathered = [torch.empty_like(rows) for _ in range(dist.get_world_size())]
        dist.all_gather(gathered, rows.contiguous())
        return torch.cat(gathered)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        # Every rank's images pull on these texts, so the gradients are summed before the local slice is cut.
        total = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total.chunk(dist.get_world_size())[dist.get_rank()]

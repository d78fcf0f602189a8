"""Losses whose logits would not fit in memory. Each works out its gradient block by block, along with its value.

N: this rank's pairs. C: the texts of one block. D: width. L: tokens. V: the vocabulary.
"""

from typing import Any

import torch
from torch.nn.functional import softplus

from pairloom.trainer.distributed.ranks import passed_on, row_parts

_BLOCK_TEXTS = 2048
# Enough that a block's products outweigh reading the table; on a CPU, few enough to stay in its cache.
_CPU_BLOCK_TOKENS, _BLOCK_TOKENS = 256, 1024


def sigmoid_loss(
    image_ND: torch.Tensor,
    text_ND: torch.Tensor,
    log_scale: torch.Tensor,
    bias: torch.Tensor,
    block: int = _BLOCK_TEXTS,
) -> torch.Tensor:
    """This rank's rows of the loss matrix. The mean over ranks is the loss of the whole batch."""
    scaled_ND = image_ND * log_scale.exp()
    matching_N = (scaled_ND * text_ND).sum(1) + bias
    # Every entry is counted as a negative, then the matching ones are turned: softplus(-x) = softplus(x) - x.
    negatives = _KnownGradients.apply(*_all_as_negatives(scaled_ND, text_ND, bias, block), scaled_ND, text_ND, bias)
    return (negatives - matching_N.sum()) / len(image_ND)


@torch.no_grad()
def _all_as_negatives(
    image_ND: torch.Tensor, text_ND: torch.Tensor, bias: torch.Tensor, block: int
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """The texts go once round the ring of ranks, and bring home the gradient that they gather on the way."""
    total, bias_gradient = torch.zeros_like(bias), torch.zeros_like(bias)
    image_gradient_ND, text_gradient_ND = torch.zeros_like(image_ND), torch.zeros_like(text_ND)
    for turn in range(row_parts(text_ND)):
        text_ND, pulls = passed_on(text_ND) if turn else text_ND, []
        for text_CD in text_ND.split(block):
            logits_NC = image_ND @ text_CD.T + bias
            total += softplus(logits_NC).sum()
            slopes_NC = logits_NC.sigmoid_()
            bias_gradient += slopes_NC.sum()
            image_gradient_ND += slopes_NC @ text_CD
            pulls.append(slopes_NC.T @ image_ND)
        text_gradient_ND = passed_on(text_gradient_ND + torch.cat(pulls))
    return total, [image_gradient_ND, text_gradient_ND, bias_gradient]


def vocabulary_loss(
    states_NLD: torch.Tensor,
    table_VD: torch.Tensor,
    targets_NL: torch.Tensor,
    shares_NL: torch.Tensor,
    block: int | None = None,
) -> torch.Tensor:
    """The sum of each token's cross-entropy times its share, where the logits are `states @ table.T`."""
    block = block or (_CPU_BLOCK_TOKENS if states_NLD.device.type == "cpu" else _BLOCK_TOKENS)
    # Blocks take some positions of every sequence, so that XLA's devices, which share out the sequences, all work.
    positions = max(1, block // len(states_NLD))
    kind = states_NLD.device.type
    working = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else states_NLD.dtype
    total, table_gradient_VD, pulls = shares_NL.new_zeros(()), torch.zeros_like(table_VD), []
    working_VD, rows = table_VD.detach().to(working), (states_NLD.detach(), targets_NL[..., None], shares_NL[..., None])
    for states, targets, shares in zip(*(each.split(positions, 1) for each in rows), strict=True):
        logs = (states @ working_VD.T).to(shares.dtype).log_softmax(2)
        total -= (logs.gather(2, targets) * shares).sum()
        slopes = logs.exp_().scatter_add_(2, targets, -torch.ones_like(shares)).to(working)
        pulls.append((slopes @ working_VD) * shares)
        table_gradient_VD += slopes.flatten(0, 1).T @ (states * shares).flatten(0, 1)
    return _KnownGradients.apply(total, [torch.cat(pulls, 1), table_gradient_VD], states_NLD, table_VD)


class _KnownGradients(torch.autograd.Function):
    """Ties a value to its inputs, by gradients that were worked out with it."""

    @staticmethod
    def forward(context: Any, value: torch.Tensor, gradients: list[torch.Tensor], *_: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(*gradients)
        return value.clone()

    @staticmethod
    def backward(context: Any, factor: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, None, *(factor * gradient for gradient in context.saved_tensors)

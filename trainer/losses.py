"""Losses whose logits would not fit in memory. Each works out its gradient block by block, along with its value.

N: this rank's pairs. C: the texts of one block. D: embedding width.
"""

from typing import Any

import torch
from torch.nn.functional import softplus

from pairloom.trainer.ranks import passed_on, rank_count

_BLOCK_TEXTS = 2048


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
    return (_AllAsNegatives.apply(scaled_ND, text_ND, bias, block) - matching_N.sum()) / len(image_ND)


class _AllAsNegatives(torch.autograd.Function):
    """The texts go once round the ring of ranks, and bring home the gradient that they gather on the way."""

    @staticmethod
    def forward(
        context: Any, image_ND: torch.Tensor, text_ND: torch.Tensor, bias: torch.Tensor, block: int
    ) -> torch.Tensor:
        total, bias_gradient = torch.zeros_like(bias), torch.zeros_like(bias)
        image_gradient_ND, text_gradient_ND = torch.zeros_like(image_ND), torch.zeros_like(text_ND)
        for turn in range(rank_count()):
            text_ND, pulls = passed_on(text_ND) if turn else text_ND, []
            for text_CD in text_ND.split(block):
                logits_NC = image_ND @ text_CD.T + bias
                total += softplus(logits_NC).sum()
                slopes_NC = logits_NC.sigmoid_()
                bias_gradient += slopes_NC.sum()
                image_gradient_ND += slopes_NC @ text_CD
                pulls.append(slopes_NC.T @ image_ND)
            text_gradient_ND = passed_on(text_gradient_ND + torch.cat(pulls))
        context.save_for_backward(image_gradient_ND, text_gradient_ND, bias_gradient)
        return total

    @staticmethod
    def backward(context: Any, factor: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return *(factor * gradient for gradient in context.saved_tensors), None

"""Attention for training and for frozen models alike. N: sequences. L: tokens. D: width. H: heads."""

import torch
from torch.nn.functional import scaled_dot_product_attention

# Up to here, the CPU's fused attention is several times slower than plain products.
SHORT_SEQUENCE = 600


def attention(
    query_NLD: torch.Tensor, key_NLD: torch.Tensor, value_NLD: torch.Tensor, heads: int, mask: torch.Tensor | None
) -> torch.Tensor:
    """`mask`, of shape (sequences, heads, queries, keys), is true where a query may look."""
    query, key, value = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in (query_NLD, key_NLD, value_NLD))
    if query.device.type == "cpu" and key.shape[2] <= SHORT_SEQUENCE:
        scores = (query * query.shape[3] ** -0.5) @ key.contiguous().transpose(2, 3)
        mixed = _weights(scores, mask) @ value
    else:
        mixed = scaled_dot_product_attention(query, key, value, mask)
    return mixed.transpose(1, 2).flatten(2)


def attention_of_one(
    query_ND: torch.Tensor,
    tokens_NLD: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor,
    heads: int,
    mask: torch.Tensor | None,
) -> torch.Tensor:
    """Attention of one query, with `weight` and `bias` making the keys and values.

    Both projections are linear, so they are applied to the query and to the mixture, and not to every token. The keys'
    bias moves all scores alike, and drops out.
    """
    to_key, to_value = weight.unflatten(0, (2, heads, -1))
    query_HND = query_ND.unflatten(1, (heads, -1)).transpose(0, 1)
    probes_NHD = ((query_HND * query_HND.shape[2] ** -0.5) @ to_key).transpose(0, 1)
    tokens_NLD = tokens_NLD.to(probes_NHD.dtype)
    scores_NHL = probes_NHD.expand(len(tokens_NLD), -1, -1) @ tokens_NLD.transpose(1, 2)
    mixed_NHD = _weights(scores_NHL, None if mask is None else mask[:, 0]) @ tokens_NLD
    return (mixed_NHD.transpose(0, 1) @ to_value.transpose(1, 2)).transpose(0, 1).flatten(1) + bias.chunk(2)[1]


def _weights(scores: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    return (scores if mask is None else scores.masked_fill(~mask, -1e9)).softmax(-1)

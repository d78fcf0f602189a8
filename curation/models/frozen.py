"""A frozen SigLIP's towers, made straight from its weights. N: sequences. L: tokens. D: width."""

from collections.abc import Sequence

import torch

from pairloom.curation.models.arithmetic import Arithmetic, Int8Arithmetic
from pairloom.curation.models.attention import attention, attention_of_one
from pairloom.curation.models.devices import Device
from pairloom.curation.models.int8 import EXACT_BLOCKS
from pairloom.curation.models.siglip import Siglip
from pairloom.curation.models.vision import Patches, Stem, image_features
from pairloom.curation.models.weight_names import Layer, block_weights, layer_weights

_POOL_LAYERS = ("q", "kv", "proj", "norm", "mlp.fc1", "mlp.fc2")


class _Block:
    def __init__(self, layers: Sequence[Layer], heads: int, arithmetic: Arithmetic) -> None:
        first_norm, qkv, out, second_norm, up, down = layers
        self._heads, self._qkv, self._out = heads, arithmetic.normed_linear(first_norm, qkv), arithmetic.linear(out)
        self._up, self._down = arithmetic.normed_linear(second_norm, up, gelu=True), arithmetic.linear(down)

    def __call__(self, tokens_NLD: torch.Tensor, mask: torch.Tensor | None) -> None:
        """Changes the tokens in place."""
        query, key, value = self._qkv(tokens_NLD).chunk(3, 2)
        tokens_NLD += self._out(attention(query, key, value, self._heads, mask))
        tokens_NLD += self._down(self._up(tokens_NLD))


def _blocks(blocks: Sequence[Sequence[Layer]], heads: int, arithmetic: Arithmetic, int8: bool) -> list[_Block]:
    later = Int8Arithmetic(arithmetic.device, arithmetic.precision) if int8 else arithmetic
    return [
        _Block(layers, heads, arithmetic if number < EXACT_BLOCKS else later) for number, layers in enumerate(blocks)
    ]


class _Pool:
    """A block for one query, which is how both towers end."""

    def __init__(self, layers: Sequence[Layer], heads: int, arithmetic: Arithmetic) -> None:
        query, key_value, out, norm, up, down = layers
        self._heads, self._query, self._key_value = heads, arithmetic.linear(query), arithmetic.placed(key_value)
        self._out, self._down = arithmetic.linear(out), arithmetic.linear(down)
        self._up = arithmetic.normed_linear(norm, up, gelu=True)

    def __call__(
        self, query_ND: torch.Tensor, tokens_NLD: torch.Tensor, mask: torch.Tensor | None, residual: torch.Tensor | int
    ) -> torch.Tensor:
        mixed_ND = attention_of_one(self._query(query_ND), tokens_NLD, *self._key_value, self._heads, mask)
        pooled_ND = self._out(mixed_ND).float() + residual
        return pooled_ND + self._down(self._up(pooled_ND))


class ImageTower:
    def __init__(self, model: Siglip, arithmetic: Arithmetic, int8: bool) -> None:
        shape, place = model.architecture.vision, arithmetic.device.torch
        trunk = {name.removeprefix("visual.trunk."): tensor for name, tensor in model.weights.items()}
        self._stem = Stem(*arithmetic.placed(layer_weights(trunk, "patch_embed.proj.*")), trunk["pos_embed"].to(place))
        blocks = [block_weights(model.weights, "visual", number) for number in range(shape.depth)]
        self._blocks = _blocks(blocks, shape.heads, arithmetic, int8)
        self._norm = arithmetic.norm(layer_weights(trunk, "norm.*"))
        self._query_1D = trunk["attn_pool.latent"][0].to(place)
        pool = [layer_weights(trunk, f"attn_pool.{name}.*") for name in _POOL_LAYERS]
        self._pool = _Pool(pool, shape.heads, arithmetic)

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.pooled(self.patches(pixels))

    def patches(self, pixels: torch.Tensor) -> Patches:
        patches = self._stem.tokens(pixels)
        for block in self._blocks:
            block(patches.tokens, patches.attention_mask)
        return patches._replace(tokens=self._norm(patches.tokens))

    def pooled(self, patches: Patches) -> torch.Tensor:
        return self._pool(self._query_1D, patches.tokens, patches.attention_mask, 0)


class BackboneTower:
    """An image tower of another family runs as timm wrote it."""

    def __init__(self, model: Siglip, device: Device) -> None:
        self._visual = model.towers.visual.eval().to(device.torch)

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        return image_features(self._visual, pixels)


class TextTower:
    def __init__(self, model: Siglip, arithmetic: Arithmetic, int8: bool) -> None:
        shape, weights, place = model.architecture.text, model.weights, arithmetic.device.torch
        self._table = weights["text.token_embedding.weight"].to(place)
        self._positions = weights["text.positional_embedding"].to(place)
        *blocks, (norm, qkv, *rest) = (block_weights(weights, "text", number) for number in range(shape.depth))
        self._blocks = _blocks(blocks, shape.heads, arithmetic, int8)
        # Only the last position is pooled, so the last block computes no other.
        query, key_value = (
            Layer(qkv.weight[rows], qkv.bias[rows]) for rows in (slice(shape.width), slice(shape.width, None))
        )
        self._norm, self._pool = arithmetic.norm(norm), _Pool([query, key_value, *rest], shape.heads, arithmetic)
        self._head = arithmetic.normed_linear(
            layer_weights(weights, "text.ln_final.*"), layer_weights(weights, "text.text_projection.*")
        )

    def __call__(self, ids_NL: torch.Tensor) -> torch.Tensor:
        tokens_NLD = torch.nn.functional.embedding(ids_NL, self._table) + self._positions
        for block in self._blocks:
            block(tokens_NLD, None)
        normed_NLD = self._norm(tokens_NLD)
        return self._head(self._pool(normed_NLD[:, -1], normed_NLD, None, tokens_NLD[:, -1]))

"""Which of our weights, which are named as in open_clip, is which of Transformers'. One table serves both ways."""

from collections import Counter, defaultdict

import torch

from pairloom.curation.models.architecture import Architecture
from pairloom.curation.models.siglip import Weights

_Link = tuple[str, str]

_POSITIONS = "visual.trunk.pos_embed", "vision_model.embeddings.position_embedding.weight"
_KERNEL = "visual.trunk.patch_embed.proj.weight", "vision_model.embeddings.patch_embedding.weight"
_SCALARS = "logit_scale", "logit_bias"
# A * stands for weight and for bias. A tensor that is named several times is cut into equal parts, in that order.
_OUTSIDE_BLOCKS = [
    *((name, name) for name in _SCALARS),
    _POSITIONS,
    ("visual.trunk.patch_embed.proj.*", "vision_model.embeddings.patch_embedding.*"),
    ("visual.trunk.norm.*", "vision_model.post_layernorm.*"),
    ("visual.trunk.attn_pool.latent", "vision_model.head.probe"),
    *((f"visual.trunk.attn_pool.{part}.*", "vision_model.head.attention.in_proj_*") for part in ("q", "kv", "kv")),
    ("visual.trunk.attn_pool.proj.*", "vision_model.head.attention.out_proj.*"),
    ("visual.trunk.attn_pool.norm.*", "vision_model.head.layernorm.*"),
    ("visual.trunk.attn_pool.mlp.fc1.*", "vision_model.head.mlp.fc1.*"),
    ("visual.trunk.attn_pool.mlp.fc2.*", "vision_model.head.mlp.fc2.*"),
    ("text.token_embedding.weight", "text_model.embeddings.token_embedding.weight"),
    ("text.positional_embedding", "text_model.embeddings.position_embedding.weight"),
    ("text.ln_final.*", "text_model.final_layer_norm.*"),
    ("text.text_projection.*", "text_model.head.*"),
]
# Our image tower's name, our text tower's, and Transformers' for both.
_IN_BLOCKS = [
    ("norm1.*", "ln_1.*", "layer_norm1.*"),
    *(("attn.qkv.*", "attn.in_proj_*", f"self_attn.{part}_proj.*") for part in "qkv"),
    ("attn.proj.*", "attn.out_proj.*", "self_attn.out_proj.*"),
    ("norm2.*", "ln_2.*", "layer_norm2.*"),
    ("mlp.fc1.*", "mlp.c_fc.*", "mlp.fc1.*"),
    ("mlp.fc2.*", "mlp.c_proj.*", "mlp.fc2.*"),
]


def from_transformers(theirs: Weights, architecture: Architecture) -> Weights:
    ours = _regrouped(theirs, [link[::-1] for link in _links(architecture)])
    ours[_POSITIONS[0]] = ours[_POSITIONS[0]].unsqueeze(0)
    if (kernel := ours[_KERNEL[0]]).dim() == 2:
        side = architecture.patch_size
        ours[_KERNEL[0]] = kernel.unflatten(1, (side, side, 3)).permute(0, 3, 1, 2).contiguous()
    return ours | {name: ours[name].squeeze() for name in _SCALARS}


def to_transformers(ours: Weights, architecture: Architecture, *, naflex: bool) -> Weights:
    theirs = _regrouped(ours, _links(architecture))
    theirs[_POSITIONS[1]] = theirs[_POSITIONS[1]].squeeze(0)
    if naflex:
        theirs[_KERNEL[1]] = theirs[_KERNEL[1]].permute(0, 2, 3, 1).flatten(1)
    return theirs | {name: theirs[name].unsqueeze(0) for name in _SCALARS}


def _links(architecture: Architecture) -> list[_Link]:
    links = list(_OUTSIDE_BLOCKS)
    for vision, text, theirs in _IN_BLOCKS:
        for block in range(architecture.vision.depth):
            links.append((f"visual.trunk.blocks.{block}.{vision}", f"vision_model.encoder.layers.{block}.{theirs}"))
        for block in range(architecture.text.depth):
            links.append((f"text.transformer.resblocks.{block}.{text}", f"text_model.encoder.layers.{block}.{theirs}"))
    pairs = ((link, kind) for link in links for kind in (("weight", "bias") if "*" in link[0] else ("",)))
    return [(ours.replace("*", kind), theirs.replace("*", kind)) for (ours, theirs), kind in pairs]


def _regrouped(weights: Weights, links: list[_Link]) -> Weights:
    counts = Counter(source for source, _ in links)
    parts = {name: iter(weights[name].chunk(count) if count > 1 else [weights[name]]) for name, count in counts.items()}
    targets = defaultdict(list)
    for source, target in links:
        targets[target].append(next(parts[source]))
    # A tensor that is only renamed is not copied, so the large token table stays mapped from its file.
    whole = {target for source, target in links if counts[source] == 1 and len(targets[target]) == 1}
    return {name: pieces[0] if name in whole else torch.cat(pieces) for name, pieces in targets.items()}

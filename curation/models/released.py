"""Reads a SigLIP or SigLIP 2 checkpoint in Transformers' layout into open_clip's."""

import json
import re
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from pairloom.curation.models.architecture import Architecture, Tower
from pairloom.curation.models.inputs import Preprocessor
from pairloom.curation.models.locating import siglip_config
from pairloom.curation.models.siglip import Siglip

# Transformers leaves out of config.json whatever equals the base model's value.
_BASE = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "image_size": 224,
    "patch_size": 16,
    "vocab_size": 32000,
    "max_position_embeddings": 64,
}
_VISION_NAMES = {
    "vision_model.": "visual.trunk.",
    "embeddings.patch_embedding": "patch_embed.proj",
    "embeddings.position_embedding.weight": "pos_embed",
    "encoder.layers": "blocks",
    "layer_norm": "norm",
    "post_layernorm": "norm",
    "self_attn.out_proj": "attn.proj",
    "self_attn.": "attn.",
    "head.probe": "attn_pool.latent",
    "head.attention.out_proj": "attn_pool.proj",
    "head.attention.": "attn_pool.",
    "head.layernorm": "attn_pool.norm",
    "head.mlp": "attn_pool.mlp",
}
_TEXT_NAMES = {
    "text_model.": "text.",
    "embeddings.token_embedding": "token_embedding",
    "embeddings.position_embedding.weight": "positional_embedding",
    "encoder.layers": "transformer.resblocks",
    "final_layer_norm": "ln_final",
    "layer_norm": "ln_",
    "self_attn.": "attn.",
    "fc1": "c_fc",
    "fc2": "c_proj",
    "head.": "text_projection.",
}


def load_released(folder: Path) -> Siglip:
    config = siglip_config(folder)
    processor, tokenizer = (
        json.loads((folder / name).read_bytes()) for name in ("preprocessor_config.json", "tokenizer_config.json")
    )
    vision, text = _BASE | config["vision_config"], _BASE | config["text_config"]
    architecture = Architecture(
        vision=_tower(vision),
        text=_tower(text),
        image_size=vision["image_size"],
        patch_size=vision["patch_size"],
        vocabulary=text["vocab_size"],
        context_length=text["max_position_embeddings"],
    )
    preprocessor = Preprocessor(
        image_size=architecture.image_size,
        resample=processor["resample"],
        tokenizer_json=(folder / "tokenizer.json").read_text(encoding="utf-8"),
        pad_token=tokenizer["pad_token"],
        context_length=architecture.context_length,
    )
    weights: dict[str, torch.Tensor] = {}
    for file in sorted(folder.glob("model*.safetensors")):
        weights |= safetensors.torch.load_file(file)
    return Siglip.from_weights(architecture, preprocessor, _open_clip_weights(weights))


def _tower(config: dict[str, Any]) -> Tower:
    return Tower(
        width=config["hidden_size"],
        depth=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        mlp_width=config["intermediate_size"],
    )


def _renamed(name: str) -> str:
    for old, new in (_VISION_NAMES if name.startswith("vision_model.") else _TEXT_NAMES).items():
        name = name.replace(old, new)
    return name


def _open_clip_weights(released: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    weights = {_renamed(name): tensor.float() for name, tensor in released.items()}
    for name in list(weights):
        if match := re.fullmatch(r"(.*\.attn\.)q_proj\.(weight|bias)", name):
            block, kind = match.groups()
            fused = f"qkv.{kind}" if block.startswith("visual") else f"in_proj_{kind}"
            weights[block + fused] = torch.cat([weights.pop(f"{block}{part}_proj.{kind}") for part in "qkv"])
    pool = "visual.trunk.attn_pool."
    for kind in ("weight", "bias"):
        fused_pool = weights.pop(f"{pool}in_proj_{kind}")
        width = len(fused_pool) // 3
        weights[f"{pool}q.{kind}"], weights[f"{pool}kv.{kind}"] = fused_pool[:width].clone(), fused_pool[width:].clone()
    weights["visual.trunk.pos_embed"] = weights["visual.trunk.pos_embed"].unsqueeze(0)
    return weights | {name: weights[name].squeeze() for name in ("logit_scale", "logit_bias")}

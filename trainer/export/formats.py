"""The files of a model in Transformers' format and in open_clip's."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from tokenizers import Regex, Tokenizer, normalizers

from pairloom.curation.models.architecture import NORM_EPSILON, START_BIAS, START_LOG_SCALE, Architecture, Tower
from pairloom.curation.models.configs import TOWER_KEYS
from pairloom.curation.models.inputs import Preprocessor
from pairloom.curation.models.locating import OPEN_CLIP_CONFIG, OPEN_CLIP_WEIGHTS
from pairloom.curation.models.naflex import NaFlex
from pairloom.curation.models.siglip import Siglip
from pairloom.curation.models.weight_names import Weights, to_transformers

Files = Iterator[tuple[str, bytes | Weights]]
_HALF = [0.5, 0.5, 0.5]


def transformers_files(model: Siglip) -> Files:
    shape, preprocessor, naflex = model.architecture, model.preprocessor, model.preprocessor.naflex
    family, tokenizer = "Siglip2" if naflex else "Siglip", _lowering_tokenizer(preprocessor)
    tokenizer_config = _tokenizer_config(preprocessor, tokenizer) | {"processor_class": f"{family}Processor"}
    sizes: dict[str, Any] = {"size": {"height": shape.image_size, "width": shape.image_size}}
    if naflex:
        sizes = {"patch_size": naflex.patch_size, "max_num_patches": naflex.length}
        # Siglip2Processor puts its own defaults above the image processor's file, but not above the tokenizer's.
        tokenizer_config |= sizes
        if not getattr(tokenizer.model, "byte_fallback", False):
            # Without this entry, which names no code, AutoTokenizer splits any NaFlex model's text by Gemma's rules.
            tokenizer_config["auto_map"] = {"AutoTokenizer": [None, None]}
    processor = {
        "image_processor_type": f"{family}ImageProcessor",
        "processor_class": f"{family}Processor",
        "resample": preprocessor.resample,
        "image_mean": _HALF,
        "image_std": _HALF,
        "do_convert_rgb": True,
    }
    yield "tokenizer.json", tokenizer.to_str().encode()
    yield "tokenizer_config.json", _json(tokenizer_config)
    yield "preprocessor_config.json", _json(processor | sizes)
    yield "model.safetensors", to_transformers(model.weights, shape, naflex=bool(naflex))
    yield "config.json", _json(_transformers_config(model, family, tokenizer))


def open_clip_files(model: Siglip) -> Files:
    shape, preprocessor, naflex = model.architecture, model.preprocessor, model.preprocessor.naflex
    config, tokenizer = open_clip_config(shape, naflex), _lowering_tokenizer(preprocessor)
    config["custom_text"] = True
    # open_clip wants a name here, and then reads the tokenizer from the folder itself.
    config["text_cfg"] |= {"hf_tokenizer_name": ".", "tokenizer_kwargs": {"clean": "lower"}}
    preprocess = {"mean": _HALF, "std": _HALF, "interpolation": preprocessor.interpolation, "resize_mode": "squash"}
    ours = {"architecture": asdict(shape), "resample": preprocessor.resample, "length": naflex and naflex.length}
    yield "tokenizer.json", tokenizer.to_str().encode()
    yield "tokenizer_config.json", _json(_tokenizer_config(preprocessor, tokenizer))
    yield OPEN_CLIP_WEIGHTS, model.weights
    yield OPEN_CLIP_CONFIG, _json({"model_cfg": config, "preprocess_cfg": preprocess, "pairloom": ours})


def _transformers_config(model: Siglip, family: str, tokenizer: Tokenizer) -> dict[str, Any]:
    shape, kind = model.architecture, family.lower()

    def tower(name: str, sizes: Tower) -> dict[str, Any]:
        named = {theirs: getattr(sizes, ours) for ours, theirs in TOWER_KEYS.items()}
        return {
            "model_type": f"{kind}_{name}_model",
            "hidden_act": "gelu_pytorch_tanh",
            "layer_norm_eps": NORM_EPSILON,
        } | named

    positions = {"num_patches": shape.patches} if model.preprocessor.naflex else {"image_size": shape.image_size}
    text = {
        "vocab_size": shape.vocabulary,
        "max_position_embeddings": shape.context_length,
        "projection_size": shape.vision.width,
        "pad_token_id": tokenizer.token_to_id(model.preprocessor.pad_token),
        "bos_token_id": None,
        "eos_token_id": _end_id(tokenizer),
    }
    return {
        "architectures": [f"{family}Model"],
        "model_type": kind,
        "vision_config": tower("vision", shape.vision) | {"patch_size": shape.patch_size} | positions,
        "text_config": tower("text", shape.text) | text,
    }


def open_clip_config(shape: Architecture, naflex: NaFlex | None = None) -> dict[str, Any]:
    text = {
        "context_length": shape.context_length,
        "vocab_size": shape.vocabulary,
        "width": shape.text.width,
        "layers": shape.text.depth,
        "heads": shape.text.heads,
        "mlp_ratio": _mlp_ratio(shape.text),
        "no_causal_mask": True,
        "pool_type": "last",
        "proj_bias": True,
        "norm_kwargs": {"eps": NORM_EPSILON},
        "act_kwargs": {"approximate": "tanh"},
    }
    towers = {"vision_cfg": {"image_size": shape.image_size} | _timm_config(shape, naflex), "text_cfg": text}
    return {
        "embed_dim": shape.vision.width,
        "init_logit_scale": START_LOG_SCALE,
        "init_logit_bias": START_BIAS,
    } | towers


def _timm_config(shape: Architecture, naflex: NaFlex | None) -> dict[str, Any]:
    """open_clip lays a fixed-resolution tower's weights out for a NaFlex one as it loads them."""
    if shape.backbone:
        return {"timm_model_name": shape.backbone, "timm_pool": "avg", "timm_proj": ""}
    options = {
        "patch_size": shape.patch_size,
        "embed_dim": shape.vision.width,
        "depth": shape.vision.depth,
        "num_heads": shape.vision.heads,
        "mlp_ratio": _mlp_ratio(shape.vision),
        "act_layer": "gelu_tanh",
    } | ({"pos_embed_grid_size": [shape.grid, shape.grid]} if naflex else {"img_size": shape.image_size})
    name = "naflexvit_base_patch16_siglip" if naflex else "vit_base_patch16_siglip_224"
    config = {"timm_model_name": name, "timm_pool": "map", "timm_proj": "none", "timm_model_kwargs": options}
    return config | ({"image_seq_len": naflex.length} if naflex else {})


def _mlp_ratio(tower: Tower) -> float:
    # The libraries truncate width * ratio; the half keeps So400m's 4304 from becoming 4303.
    return (tower.mlp_width + 0.5) / tower.width


def _lowering_tokenizer(preprocessor: Preprocessor) -> Tokenizer:
    """Lower-cases as `Preprocessor.tokens` does, so that no user has to remember it."""
    tokenizer = Tokenizer.from_buffer(preprocessor.tokenizer_json)
    # Python gives a Greek word its final sigma; the library's Lowercase does not.
    steps = [normalizers.Replace(Regex(r"(?<=\p{L})Σ(?!\p{L})"), "ς"), normalizers.Lowercase()]
    tokenizer.normalizer = normalizers.Sequence(steps + ([tokenizer.normalizer] if tokenizer.normalizer else []))
    return tokenizer


def _tokenizer_config(preprocessor: Preprocessor, tokenizer: Tokenizer) -> dict[str, Any]:
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "pad_token": preprocessor.pad_token,
        "eos_token": tokenizer.id_to_token(_end_id(tokenizer)),
        # No attention mask: the text tower was trained to attend to its padding.
        "model_input_names": ["input_ids"],
        "model_max_length": preprocessor.context_length,
        "max_length": preprocessor.context_length,
        "padding": "max_length",
        "padding_side": "right",
        "truncation": True,
    }


def _end_id(tokenizer: Tokenizer) -> int:
    return tokenizer.encode("").ids[0]


def _json(value: dict[str, Any]) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"

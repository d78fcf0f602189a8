"""Reads a model folder's architecture and preprocessing, without loading torch."""

import json
import math
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.presence import is_present
from pairloom.curation.models.architecture import Architecture, Tower
from pairloom.curation.models.inputs import Preprocessor
from pairloom.curation.models.locating import DEFAULT_REFERENCE, OPEN_CLIP_CONFIG, PROCESSOR_CONFIG, model_folder
from pairloom.curation.models.naflex import NaFlex

TOWER_KEYS = {
    "width": "hidden_size",
    "depth": "num_hidden_layers",
    "heads": "num_attention_heads",
    "mlp_width": "intermediate_size",
}
# Transformers leaves out of config.json whatever equals the base model's value.
_BASE = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "image_size": 224,
    "patch_size": 16,
    "num_patches": 256,
    "vocab_size": 32000,
    "max_position_embeddings": 64,
}


def described(folder: Path) -> tuple[Architecture, Preprocessor]:
    """For SigLIP and SigLIP 2 in Transformers' format, and for our own exports to open_clip."""
    if ours := is_present(folder / OPEN_CLIP_CONFIG) and _read(folder, OPEN_CLIP_CONFIG).get("pairloom"):
        architecture = TypeAdapter(Architecture).validate_python(ours["architecture"])
        resample, length = ours["resample"], ours["length"]
    else:
        architecture, resample, length = _from_transformers(folder)
    return architecture, Preprocessor(
        image_size=architecture.image_size,
        resample=resample,
        tokenizer_json=(folder / "tokenizer.json").read_bytes(),
        pad_token=_read(folder, "tokenizer_config.json")["pad_token"],
        context_length=architecture.context_length,
        naflex=NaFlex(patch_size=architecture.patch_size, length=length) if length else None,
    )


def published_preprocessor(image_size: int) -> Preprocessor:
    """SigLIP 2's own, with Gemma's tokenizer."""
    return described(model_folder(DEFAULT_REFERENCE, weights=False))[1].at_size(image_size)


def _from_transformers(folder: Path) -> tuple[Architecture, int, int | None]:
    config = _read(folder, "config.json") if is_present(folder / "config.json") else {}
    if (kind := config.get("model_type", "unknown")) not in ("siglip", "siglip2"):
        raise PairloomError(
            f"{folder} holds a model of type {kind!r}; "
            "only SigLIP and SigLIP 2 in Transformers' format, and pairloom's exports, can be loaded"
        )
    vision, text = _BASE | config["vision_config"], _BASE | config["text_config"]
    naflex, processor = kind == "siglip2", _image_processor(folder)
    architecture = Architecture(
        vision=_tower(vision),
        text=_tower(text),
        image_size=math.isqrt(vision["num_patches"]) * vision["patch_size"] if naflex else vision["image_size"],
        patch_size=vision["patch_size"],
        vocabulary=text["vocab_size"],
        context_length=text["max_position_embeddings"],
    )
    return architecture, processor["resample"], processor["max_num_patches"] if naflex else None


def _image_processor(folder: Path) -> dict[str, Any]:
    """Transformers 5 saves it inside the processor's file, and earlier versions in one of its own."""
    nested = is_present(folder / PROCESSOR_CONFIG) and _read(folder, PROCESSOR_CONFIG).get("image_processor")
    return nested or _read(folder, "preprocessor_config.json")


def _tower(config: dict[str, Any]) -> Tower:
    return Tower(**{ours: config[theirs] for ours, theirs in TOWER_KEYS.items()})


def _read(folder: Path, name: str) -> dict[str, Any]:
    try:
        return json.loads((folder / name).read_bytes())
    except ValueError:
        raise PairloomError(f"{folder / name} is damaged") from None

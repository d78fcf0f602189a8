"""A B/16 with random weights in a model folder, for machines that can download none."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import safetensors.torch
import torch
from tokenizers import Tokenizer, models, pre_tokenizers

from pairloom.curation.models.configs import described
from pairloom.curation.models.locating import OPEN_CLIP_CONFIG, OPEN_CLIP_WEIGHTS
from pairloom.curation.models.siglip import Siglip
from pairloom.curation.models.sizes import SIZES


def save_random_reference(folder: Path, words: Sequence[str], depth: int = 12) -> str:
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(["<pad>", "?", *words])}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    tower = replace(SIZES["B/16"].vision, depth=depth)
    shape = replace(SIZES["B/16"], vision=tower, text=tower, image_size=224, vocabulary=len(words) + 2)
    about = {"pairloom": {"architecture": asdict(shape), "resample": 2, "length": None}}
    (folder / OPEN_CLIP_CONFIG).write_text(json.dumps(about))
    (folder / "tokenizer_config.json").write_text(json.dumps({"pad_token": "<pad>"}))
    torch.manual_seed(0)
    safetensors.torch.save_file(Siglip.untrained(*described(folder)).weights, folder / OPEN_CLIP_WEIGHTS)
    return str(folder)

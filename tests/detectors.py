"""Very small detectors with random weights, saved by Transformers itself."""

import string

import torch
import transformers

SIDE, PATCH = 64, 16


def save_detector(folder, kind="OwlViT"):
    pieces = [*string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase)]
    vocabulary = {piece: number for number, piece in enumerate(["!", *pieces, "<|startoftext|>", "<|endoftext|>"])}
    transformers.CLIPTokenizer(vocab=vocabulary, merges=[], pad_token="!").save_pretrained(folder)
    tower = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3, "num_attention_heads": 2}
    text = {"vocab_size": len(vocabulary), "max_position_embeddings": 40, "bos_token_id": 53, "eos_token_id": 54}
    config = getattr(transformers, f"{kind}Config")(
        text_config=tower | text, vision_config=tower | {"image_size": SIDE, "patch_size": PATCH}, projection_dim=32
    )
    model = getattr(transformers, f"{kind}ForObjectDetection")(config)
    torch.manual_seed(0)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.copy_(0.1 * torch.randn_like(parameter) + ("norm" in name and "weight" in name))
    model.save_pretrained(folder)
    getattr(transformers, f"{kind}ImageProcessor")(size={"height": SIDE, "width": SIDE}).save_pretrained(folder)
    return folder

import open_clip
import pytest
import torch

from pairloom.curation.models.sizes import SIZES
from pairloom.trainer.export.formats import open_clip_config


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(
    ("size", "released", "published", "tolerance"),
    [
        ("B/32", "ViT-B-32-SigLIP2-256", 86e6, 0.02),
        ("B/16", "ViT-B-16-SigLIP2-256", 86e6, 0.01),
        ("L/16", "ViT-L-16-SigLIP2-256", 303e6, 0.01),
        # The last two are published as round names.
        ("So400m/16", "ViT-SO400M-16-SigLIP2-256", 400e6, 0.04),
        ("g/16", "ViT-gopt-16-SigLIP2-256", 1e9, 0.14),
    ],
)
def test_sizes_are_the_published_ones(size, released, published, tolerance):
    config = open_clip.get_model_config(released)
    del config["custom_text"]
    with torch.device("meta"):
        ours, theirs = open_clip.CustomTextCLIP(**open_clip_config(SIZES[size])), open_clip.CustomTextCLIP(**config)
    assert {name: value.shape for name, value in ours.state_dict().items()} == {
        name: value.shape for name, value in theirs.state_dict().items()
    }
    assert ours.visual.trunk.blocks[0].attn.num_heads == theirs.visual.trunk.blocks[0].attn.num_heads
    # The paper counts the image tower without its pooling head.
    assert count(ours.visual) - count(ours.visual.trunk.attn_pool) == pytest.approx(published, rel=tolerance)

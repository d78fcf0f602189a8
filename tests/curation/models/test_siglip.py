from dataclasses import replace

import open_clip
import pytest
import torch

from pairloom.curation.models.architecture import Architecture, Tower
from pairloom.curation.models.siglip import Siglip
from pairloom.trainer.export.formats import open_clip_config
from tests.curation.models.peers import in_open_clip, scaled_images

TOWER = Tower(width=64, depth=2, heads=2, mlp_width=136)
SHAPE = Architecture(vision=TOWER, text=TOWER, image_size=32, patch_size=8, vocabulary=300, context_length=12)


# 208 px give over 600 patches, from where attention is torch's fused one.
@pytest.mark.parametrize("changes", [{}, {"image_size": 208}, {"backbone": "test_resnet"}])
def test_outputs_and_gradients_are_those_of_open_clip(changes):
    torch.manual_seed(0)
    model = Siglip.untrained(shape := replace(SHAPE, **changes), None)
    for tensor in model.weights.values():
        if tensor.is_floating_point():
            tensor += 0.05 * torch.randn_like(tensor)
    pixels, tokens = torch.randint(256, (3, shape.image_size, shape.image_size, 3)), torch.randint(300, (3, 12))

    def results(towers, images):
        outputs = towers.visual(images), towers.text(tokens)
        (outputs[0] * outputs[1]).mean().backward()
        return outputs, {name: value.grad for name, value in towers.named_parameters()}

    expected = results(in_open_clip(model), scaled_images(pixels))
    torch.testing.assert_close(results(model.towers(), pixels), expected, atol=2e-5, rtol=1e-3)


def test_every_weight_starts_from_the_distribution_that_open_clip_gives_it():
    tower = Tower(width=512, depth=2, heads=2, mlp_width=640)
    shape = replace(SHAPE, vision=tower, text=replace(tower, depth=3))
    torch.manual_seed(0)
    ours, theirs = Siglip.untrained(shape, None).weights, open_clip.CustomTextCLIP(**open_clip_config(shape))
    for name, expected in theirs.state_dict().items():
        spread = expected.std(correction=0).item()
        assert ours[name].std(correction=0).item() == pytest.approx(spread, rel=0.12), name
        assert ours[name].mean().item() == pytest.approx(expected.mean().item(), abs=0.25 * spread + 1e-6), name

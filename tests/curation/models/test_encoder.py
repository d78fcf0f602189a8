import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from pairloom.curation.models.architecture import Tower
from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.models.int8 import Int8Linear
from pairloom.curation.models.locating import model_folder
from pairloom.curation.models.released import load_released
from pairloom.curation.models.siglip import Siglip
from tests import drawing
from tests.curation.models.peers import in_open_clip, scaled_images

TEXTS = [drawing.caption(seed) for seed in range(90)]
needs_int8 = pytest.mark.skipif(not Device("cpu").has_avx2, reason="this CPU has no AVX2")


@pytest.fixture(scope="module")
def wide(reference):
    """Wide enough for int8, and with one channel far larger than the rest, as trained transformers have."""
    small, tower = load_released(model_folder(reference)), Tower(width=256, depth=4, heads=4, mlp_width=512)
    torch.manual_seed(0)
    model = Siglip.untrained(replace(small.architecture, vision=tower, text=tower), small.preprocessor)
    for name, tensor in model.weights.items():
        if tensor.dim() == 1:
            tensor += 0.1 * torch.randn_like(tensor)
        if name.endswith(("blocks.0.mlp.fc2.bias", "blocks.0.mlp.c_proj.bias")):
            tensor[7] = 20
    return model


@pytest.fixture(scope="module")
def pixels(wide):
    return wide.preprocessor.pixels([drawing.jpeg(seed) for seed in range(6)])


def embeddings(model, precision, pixels):
    encoder = Encoder(model, Device("cpu"), precision)
    return np.concatenate([encoder.images(pixels), encoder.texts(TEXTS[:6])])


@pytest.mark.parametrize(
    ("precision", "least", "most"),
    [("float32", 0.999999, 2), ("bfloat16", 0.9999, 2), pytest.param("int8", 0.999, 0.999999, marks=needs_int8)],
)
def test_each_precision_gives_the_embeddings_of_open_clip_and_leaves_the_weights(wide, pixels, precision, least, most):
    before = {name: tensor.clone() for name, tensor in wide.weights.items()}
    peer = in_open_clip(wide)
    with torch.no_grad():
        images = peer.encode_image(scaled_images(torch.from_numpy(pixels)))
        plain = normalize(torch.cat([images, peer.encode_text(torch.from_numpy(wide.preprocessor.tokens(TEXTS[:6])))]))
    assert least < (embeddings(wide, precision, pixels) * plain.numpy()).sum(1).min() < most
    torch.testing.assert_close(wide.weights, before, rtol=0, atol=0)


@needs_int8
def test_weights_that_do_not_bear_int8_are_run_without_it(wide, pixels):
    floats = "bfloat16" if Device("cpu").gains_from_bfloat16 else "float32"
    assert not np.array_equal(embeddings(wide, "auto", pixels), embeddings(wide, floats, pixels))
    weights = {name: tensor.clone() for name, tensor in wide.weights.items()}
    for up, down in (("visual.trunk.blocks.2.mlp.fc1", "fc2"), ("text.transformer.resblocks.2.mlp.c_fc", "c_proj")):
        # The other neurons carry the signal, and one idle neuron takes all of the eight bits.
        weights[f"{up}.bias"][0], after = 1e5, weights[f"{up.rpartition('.')[0]}.{down}.weight"]
        after.mul_(100)[:, 0] = 0
    brittle = replace(wide, weights=weights)
    np.testing.assert_array_equal(embeddings(brittle, "auto", pixels), embeddings(brittle, floats, pixels))


@pytest.mark.parametrize("precision", ["float32", "auto"])
def test_an_embedding_depends_neither_on_its_batch_nor_on_the_threads(wide, precision):
    encoder, threads = Encoder(wide, Device("cpu"), precision), torch.get_num_threads()
    alone = np.concatenate([encoder.texts([text]) for text in TEXTS[::10]])
    torch.set_num_threads(2)
    try:
        together = encoder.texts(TEXTS)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)
    assert (together[::10] * alone).sum(1).min() > 0.9999


def test_evaluating_imports_no_model_library_but_torch(reference):
    code = f"""
import sys
from pairloom.trainer.evaluation.features import load_encoder
load_encoder({reference!r}, "cpu", "auto").texts(["a boat"])
print(*sorted({{"open_clip", "timm", "torch", "sympy", "torchvision", "transformers"}} & sys.modules.keys()))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "torch\n"


@needs_int8
def test_with_avx2_alone_int8_is_chosen_and_no_sum_saturates():
    code = """
import torch
from pairloom.curation.models.devices import Device
from pairloom.curation.models.int8 import Int8Linear, sums_saturate
# The largest weights meet the largest inputs, with either sign, side by side and apart.
patterns = torch.tensor([[1.0, 1, 1, 1], [-1, -1, -1, -1], [1, 0, 1, 0], [0, 1, 1, 0]])
weight, tokens = patterns.repeat(64, 64), torch.ones(400, 256)
layer = Int8Linear(weight, torch.zeros(256))
error = max((layer(rows) - rows @ weight.T).abs().max().item() for rows in (tokens, tokens[:1]))
print(Device("cpu").has_avx2, Device("cpu").float_precision(), sums_saturate(), error < 2.5)"""
    capped = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    assert subprocess.check_output([sys.executable, "-c", code], env=capped, text=True) == "True float32 True True\n"


@needs_int8
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_int8_layer_takes_tokens_of_any_size_and_sign(dtype):
    torch.manual_seed(0)
    weight, bias = torch.randn(32, 256), torch.zeros(32)
    sizes, middles = 10 ** torch.empty(600, 1).uniform_(-4, 4), torch.tensor([[0.0], [9], [-9]]).repeat(200, 1)
    tokens = torch.cat([(torch.randn(600, 256) + middles) * sizes, torch.zeros(1, 256)]).to(dtype)
    exact = tokens.float() @ weight.T
    assert ((Int8Linear(weight, bias)(tokens) - exact).norm(dim=1) <= 0.05 * exact.norm(dim=1) + 1e-9).all()

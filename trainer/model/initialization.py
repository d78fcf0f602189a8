"""Makes the model that a run starts from."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

import pyarrow.compute as pc
import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.models.architecture import Architecture, Tower
from pairloom.curation.models.configs import published_preprocessor
from pairloom.curation.models.inputs import Preprocessor
from pairloom.curation.models.siglip import Siglip
from pairloom.curation.models.sizes import SIZES
from pairloom.trainer.config.settings import ModelSettings, TrainSettings
from pairloom.trainer.model.backbones import with_backbone
from pairloom.trainer.model.loading import load_model
from pairloom.trainer.model.student import ModelSpec, Tensors
from pairloom.trainer.model.teacher_spec import class_prompts

_BILINEAR = 2
# In patches for each radian. The usual 10,000 would leave most waves flat on a small grid.
_SLOWEST_WAVE = 10
_PAD, _END = "<pad>", "<eos>"
_TOKENIZER_TEXTS = 200_000


def initial_weights(settings: TrainSettings, *datasets: Dataset) -> tuple[ModelSpec, Tensors]:
    """The same on every rank and every device."""
    # A tokenizer is fitted to the classes' prompts too: twice, since it passes over what it meets only once.
    start, texts = settings.model.start_from, chain(*map(_some_texts, datasets), 2 * class_prompts(settings.distill))
    model = load_model(start) if start else untrained_model(settings.model, texts, settings.seed)
    return ModelSpec(model.architecture, model.preprocessor), model.weights


def untrained_model(settings: ModelSettings, texts: Iterator[str], seed: int) -> Siglip:
    torch.manual_seed(seed)
    untrained = partial(with_backbone, settings.backbone) if settings.backbone else Siglip.untrained
    if settings.size:
        return untrained(SIZES[settings.size], published_preprocessor(SIZES[settings.size].image_size))
    tokenizer = fitted_tokenizer(texts, settings.vocabulary)
    vision, text = (
        Tower(width=settings.width, depth=depth, heads=settings.heads, mlp_width=4 * settings.width)
        for depth in (settings.vision_depth, settings.text_depth)
    )
    architecture = Architecture(
        vision=vision,
        text=text,
        image_size=settings.image_size,
        patch_size=settings.patch_size,
        vocabulary=tokenizer.get_vocab_size(),
        context_length=settings.context_length,
    )
    preprocessor = Preprocessor(
        image_size=settings.image_size,
        resample=_BILINEAR,
        tokenizer_json=tokenizer.to_str().encode(),
        pad_token=_PAD,
        context_length=settings.context_length,
    )
    model = untrained(architecture, preprocessor)
    # timm's fixed deviation of 0.02 suits a width near 768; a narrow tower learns faster from Xavier's.
    for layer in () if settings.backbone else model.towers().visual.modules():
        if isinstance(layer, torch.nn.Linear):
            torch.nn.init.xavier_uniform_(layer.weight)
    if settings.positions == "waves" and not settings.backbone:
        from timm.layers import build_sincos2d_pos_embed

        waves = build_sincos2d_pos_embed([architecture.grid] * 2, (settings.width + 3) // 4 * 4, _SLOWEST_WAVE)
        model.weights["visual.trunk.pos_embed"][0] = waves[:, : settings.width]
    return model


def fitted_tokenizer(texts: Iterator[str], vocabulary: int) -> Tokenizer:
    """Merges bytes, so that no script is unknown to it. Ids 0 and 1 pad and end, as in SigLIP 2."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing(f"$A {_END}", special_tokens=[(_END, 1)])
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary,
        min_frequency=2,
        special_tokens=[_PAD, _END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


def _some_texts(dataset: Dataset) -> Iterator[str]:
    """From all over the dataset, since each source may have a language of its own."""
    parts = [part.samples for part in dataset.manifest.parts if part.samples]
    parts = parts[:: max(1, len(parts) // 64)]
    for blob in parts:
        dataset.store.check(blob)
        texts = pc.struct_field(pc.list_flatten(dataset.store.read_table(blob.path, ["texts"])["texts"]), "text")
        yield from islice(texts.to_pylist(), _TOKENIZER_TEXTS // len(parts))

"""Makes the model that a run starts from, and stores and loads the models that it reaches."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Self

import pyarrow.compute as pc
import safetensors.torch
import torch
from pydantic import TypeAdapter
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.errors import PairloomError
from pairloom.curation.models.architecture import Architecture, Tower
from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.models.inputs import Preprocessor
from pairloom.curation.models.locating import model_folder
from pairloom.curation.models.released import load_released
from pairloom.curation.models.siglip import Siglip
from pairloom.curation.storage import Store
from pairloom.trainer.runs import is_run, open_run
from pairloom.trainer.settings import ModelSettings

WEIGHTS, DESCRIPTION = "model.safetensors", "model.json"
_BILINEAR = 2
_PAD, _END = "<pad>", "<eos>"
_TOKENIZER_TEXTS = 200_000


@dataclass(frozen=True)
class Description:
    """A model without its weights."""

    architecture: Architecture
    preprocessor: Preprocessor

    @classmethod
    def parse(cls, content: bytes) -> Self:
        return TypeAdapter(cls).validate_json(content)

    def serialized(self) -> bytes:
        return TypeAdapter(type(self)).dump_json(self)

    def with_weights(self, weights: bytes) -> Siglip:
        return Siglip.from_weights(self.architecture, self.preprocessor, safetensors.torch.load(weights))

    def encoder(self, precision: str, weights: bytes, device: Device) -> Encoder:
        return Encoder(self.with_weights(weights), device, precision)


def load_model(name: str) -> Siglip:
    """A run's newest checkpoint, a folder in Transformers' format, or a Hugging Face model."""
    if not is_run(Store(name)):
        return load_released(model_folder(name))
    checkpoint = open_run(name).checkpoints.newest(lambda file: file in (WEIGHTS, DESCRIPTION))
    if not checkpoint:
        raise PairloomError(f"the run {name} has no checkpoint yet")
    return Description.parse(checkpoint.files[DESCRIPTION]).with_weights(checkpoint.files[WEIGHTS])


def initial_model(settings: ModelSettings, dataset: Dataset, seed: int) -> Siglip:
    """The same on every rank and every device."""
    if settings.start_from:
        return load_model(settings.start_from)
    tokenizer = fitted_tokenizer(_some_texts(dataset), settings.vocabulary)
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
        tokenizer_json=tokenizer.to_str(),
        pad_token=_PAD,
        context_length=settings.context_length,
    )
    torch.manual_seed(seed)
    model = Siglip.untrained(architecture, preprocessor)
    # timm's fixed deviation of 0.02 suits a width near 768; a narrow tower learns faster from Xavier's.
    for layer in model.towers.visual.modules():
        if isinstance(layer, torch.nn.Linear):
            torch.nn.init.xavier_uniform_(layer.weight)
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
        texts = pc.struct_field(pc.list_flatten(dataset.store.read_table(blob.path, ["texts"])["texts"]), "text")
        yield from islice(texts.to_pylist(), _TOKENIZER_TEXTS // len(parts))

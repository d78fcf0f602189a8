"""Every setting of a training run. Recipes change these defaults."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from pairloom.curation.config import Section
from pairloom.curation.selection.settings import SelectionSettings


class ModelSettings(Section):
    start_from: str | None = None
    """A run, folder or Hugging Face name to fine-tune. Unset, a model of the shape below starts from scratch."""
    image_size: PositiveInt = 48
    """Side of the square that images are resized to."""
    patch_size: PositiveInt = 8
    """Side of one image patch."""
    width: PositiveInt = 64
    """Width of both towers and of the embeddings."""
    heads: PositiveInt = 2
    """Attention heads."""
    vision_depth: PositiveInt = 2
    """Layers in the image tower."""
    text_depth: PositiveInt = 1
    """Layers in the text tower."""
    vocabulary: int = Field(4000, ge=258)
    """The most tokens in the tokenizer that is fitted to the dataset."""
    context_length: int = Field(20, ge=2)
    """Tokens that each text is cut or padded to."""

    @model_validator(mode="after")
    def _divides(self) -> Self:
        for whole, part in (("image_size", "patch_size"), ("width", "heads")):
            if getattr(self, whole) % getattr(self, part):
                raise ValueError(
                    f"model.{whole}={getattr(self, whole)} is not a multiple of model.{part}={getattr(self, part)}"
                )
        return self


class OptimizerSettings(Section):
    learning_rate: PositiveFloat = 1e-3
    """The peak, reached after the warm-up and followed by a cosine decay."""
    warmup: float = Field(0.05, ge=0, lt=1)
    """The share of all steps spent warming up."""
    weight_decay: NonNegativeFloat = 0.1
    """As AdamW counts it, on dense and convolution kernels only. SigLIP 2's 1e-4 at a rate of 1e-3 is 0.1 here."""
    beta2: float = Field(0.95, ge=0, lt=1)
    """Adam's second-moment decay."""
    clip_norm: PositiveFloat = 1.0
    """The largest norm of the gradient."""


class AugmentSettings(Section):
    crop: float = Field(1.0, gt=0, le=1)
    """Train on a random window of each image with at least this share of its width and height."""
    flip: bool = False
    """Mirror half of the images. Wrong for writing, and for captions that say left or right."""
    tone: float = Field(0.0, ge=0, lt=1)
    """Change brightness and contrast by up to this share."""
    drop_patches: float = Field(0.0, ge=0, lt=1)
    """The share of each image's patches that is left out, which also saves their cost."""
    drop_tokens: float = Field(0.0, ge=0, lt=1)
    """The share of each text's tokens that is replaced by padding."""


class TrainSettings(Section):
    steps: PositiveInt = 1000
    """Updates in the whole run."""
    batch_size: PositiveInt = 128
    """Pairs in one update, over all workers."""
    micro_batch: PositiveInt | None = None
    """The most pairs whose activations a worker holds at once. The gradient stays that of the whole batch."""
    seed: NonNegativeInt = 0
    """Decides the initial weights and the batches."""
    workers: PositiveInt = 1
    """Training processes, one for each GPU."""
    checkpoint_every: PositiveInt = 200
    """Steps between checkpoints."""
    device: Literal["auto", "cpu", "cuda", "xla"] = "auto"
    """`auto` takes an accelerator if there is one."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` mixes in bfloat16 where the hardware has it."""
    cpus: PositiveInt | None = None
    """Cores for each worker and each scorer. Unset, they share the machine, or take up to 8 each on a cluster."""
    model: ModelSettings = ModelSettings()
    augment: AugmentSettings = AugmentSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    selection: SelectionSettings = SelectionSettings()

    @model_validator(mode="after")
    def _fits_workers(self) -> Self:
        if self.batch_size % self.workers:
            raise ValueError(f"batch_size={self.batch_size} is not a multiple of workers={self.workers}")
        if self.device == "xla" and self.workers > 1:
            raise ValueError("device=xla takes one worker, which spreads each batch over all of its host's devices")
        return self

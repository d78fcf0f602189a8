"""Every setting of a training run. Recipes change these defaults."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from pairloom.curation.core.config import Section, resolve
from pairloom.curation.selection.settings import SelectionSettings
from pairloom.trainer.config.distillation import DistillSettings
from pairloom.trainer.config.evaluation import EvalSettings
from pairloom.trainer.config.losses import ContrastiveSettings, DecoderSettings, SelfDistillationSettings


class ModelSettings(Section):
    start_from: str | None = None
    """A run, folder or Hugging Face name to fine-tune. Unset, a model of the shape below starts from scratch."""
    size: Literal["B/32", "B/16", "L/16", "So400m/16", "g/16"] | None = None
    """A published size with Gemma's tokenizer, from scratch, in place of the shape below."""
    backbone: str | None = None
    """A timm model as the image tower: `resnet18` from scratch, or `timm/resnet18.a1_in1k` or a folder, pretrained."""
    freeze: Literal["image", "text"] | None = None
    """A tower that is not trained."""
    image_size: PositiveInt = 48
    """Side of the square that images are resized to."""
    patch_size: PositiveInt = 8
    """Side of one image patch."""
    width: PositiveInt = 64
    """Width of both towers and of the embeddings."""
    heads: PositiveInt = 2
    """Attention heads."""
    positions: Literal["random", "waves"] = "random"
    """How the patch positions start. From strong sine waves, a short run learns much sooner where things are."""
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
    kind: Literal["adamw", "shampoo"] = "adamw"
    """Shampoo needs fewer steps, and each costs more. It runs on CPU and CUDA, with `parallelism=ddp`."""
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


class ResolutionSettings(Section):
    image_size: PositiveInt | None = None
    """The side that the model is adapted to in its resolution phase."""
    patch_size: PositiveInt | None = None
    """The patch side that it is adapted to."""
    naflex_lengths: tuple[PositiveInt, ...] = ()
    """Make it a NaFlex model: images keep their aspect, and each batch has one of these numbers of patches."""
    start: float = Field(0.95, ge=0, lt=1)
    """The share of the learning-rate schedule after which this phase starts."""
    stretch: float = Field(1.0, ge=1)
    """How many times more steps the rest of the schedule takes."""

    @property
    def changes(self) -> bool:
        return bool(self.image_size or self.patch_size or self.naflex_lengths)


class FinetuneSettings(Section):
    share: float = Field(0.0, ge=0, lt=1)
    """The share of all steps in a last phase with a schedule of its own, and no decoder, dense losses or decay."""
    learning_rate: PositiveFloat = 1e-5
    """That phase's peak."""
    selects_alone: bool = True
    """`selection.policy` holds in that phase alone, and earlier batches are uniform."""


class TrainSettings(Section):
    steps: PositiveInt = 1000
    """Updates in the whole run, over all of its phases."""
    batch_size: PositiveInt = 128
    """Pairs in one update, over all workers."""
    micro_batch: PositiveInt | None = None
    """The most pairs whose activations a worker holds at once. Unset, as many as fit. The gradient stays the same."""
    seed: NonNegativeInt = 0
    """Decides the initial weights and the batches."""
    workers: PositiveInt = 1
    """Training processes, one for each GPU, or for each host of a TPU slice."""
    checkpoint_every: PositiveInt = 200
    """Steps between checkpoints."""
    device: Literal["auto", "cpu", "cuda", "xla"] = "auto"
    """`auto` takes an accelerator if there is one."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` mixes in bfloat16 where the hardware has it."""
    cpus: PositiveInt | None = None
    """Cores for each worker and each scorer. Unset, they share the machine, or take up to 8 each on a cluster."""
    trainer_resource: str | None = None
    """A custom Ray resource that marks the nodes for trainers; each takes one unit."""
    restarts: NonNegativeInt = 10
    """How often training may start again from its checkpoint after losing a worker or a node."""
    parallelism: Literal["auto", "ddp", "fsdp"] = "auto"
    """With `fsdp`, each device holds only its share of the weights and the optimizer's state. `auto` is `ddp` while
    all of those fit in half of its memory."""
    activation_checkpointing: bool = False
    """Compute each layer again for its gradient, in place of keeping its activations."""
    compile: bool = False
    """Pass each layer through `torch.compile`, which needs a C++ compiler and pays on long runs."""
    model: ModelSettings = ModelSettings()
    contrastive: ContrastiveSettings = ContrastiveSettings()
    decoder: DecoderSettings = DecoderSettings()
    self_distillation: SelfDistillationSettings = SelfDistillationSettings()
    distill: DistillSettings = DistillSettings()
    resolution: ResolutionSettings = ResolutionSettings()
    finetune: FinetuneSettings = FinetuneSettings()
    augment: AugmentSettings = AugmentSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    selection: SelectionSettings = SelectionSettings()
    eval: EvalSettings = EvalSettings()

    def changed(self, *layers: Mapping[str, Any]) -> Self:
        """With these settings, nested or dotted, which are checked."""
        return resolve(type(self), self.model_dump(), *layers)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.batch_size % self.workers:
            raise ValueError(f"batch_size={self.batch_size} is not a multiple of workers={self.workers}")
        dense, resolution = self.self_distillation, self.resolution
        if dense.weight and resolution.changes and dense.start > resolution.start:
            raise ValueError(f"self_distillation.start={dense.start} is after resolution.start={resolution.start}")
        if self.model.backbone and (self.model.start_from or self.decoder.weight or dense.weight):
            raise ValueError("model.backbone goes with none of model.start_from, the decoder and self-distillation")
        if self.distill.labels and not self.distill.teacher:
            raise ValueError("distill.labels needs a distill.teacher")
        is_sharded = self.parallelism == "fsdp" and self.workers > 1
        if self.optimizer.kind == "shampoo" and (self.device == "xla" or is_sharded):
            raise ValueError("optimizer.kind=shampoo needs whole weights on CPU or CUDA: no XLA, and parallelism=ddp")
        return self

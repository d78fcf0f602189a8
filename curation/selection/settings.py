import re
from typing import Literal, Self, get_args

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator, model_validator

from pairloom.curation.core.config import Section

Policy = Literal["learnability", "easy_reference", "hard_learner", "static", "uniform"]
POLICIES = get_args(Policy)
# Whatever the student passes over comes round again, and leaving it out would only make the dataset smaller.
_MOST_PASSES = 4
_LEAST_CANDIDATES_PER_PAIR, _MOST_CANDIDATES_PER_PAIR = 1.5, 4
_PLAIN_RATIO = 0.5


class SelectionSettings(Section):
    policy: Policy = "learnability"
    """How each batch is chosen from its super-batch."""
    screen: bool = True
    """For `learnability`: first rule out the pairs that the reference takes for mismatched."""
    filter_ratio: float | None = Field(None, ge=0, lt=1)
    """The share of each super-batch that is left out. Unset, it is 0.5, and for `learnability` from 0.75 on data that
    the run never repeats down to 0 on data that it repeats often."""
    gain: NonNegativeFloat = 10.0
    """How sharply the draw follows the scores; 0 is uniform."""
    chunks: PositiveInt = 16
    """Rounds of joint sampling; 1 chooses each pair on its own."""
    languages: tuple[str, ...] = ()
    """Shares of each batch, such as `en=0.9` or `en=0.5,de=0.3`. All other languages share the rest."""
    sources: tuple[str, ...] = ()
    """Shares of each batch, such as `shop.csv=0.3`, for sources or, if there are several, datasets. All others share
    the rest. Weights that add up to more than 1 are scaled down."""
    hold_languages: bool = True
    """Without `languages`, each language gets the share of the batch that it has of the offered pairs."""
    reference: str | None = None
    """A run, folder or Hugging Face name that the scorers run as the reference. Unset, the dataset's embeddings."""
    image_size: PositiveInt | None = None
    """The side at which the scorers' student sees images. Unset, the model's own."""
    refresh_every: PositiveInt = 8
    """Steps between copies of the student's weights to the scorers."""
    ahead: PositiveInt = 4
    """How many steps the scorers may run ahead of the trainer."""
    uncaptioned: bool = False
    """Also offer samples without a text, under `uniform`. Distillation over classes turns this on."""
    held_out: NonNegativeInt = 0
    """Samples that are never offered, taken evenly from all shards."""
    scorers: PositiveInt = 1
    """Scorer actors, for a policy that needs them. Each reads its own part of the data, so this changes the batches."""
    cpus: PositiveInt | None = None
    """Cores for each scorer. Unset, as many as for a worker."""
    gpus: NonNegativeFloat | None = None
    """GPUs for each scorer. Unset, they take spare ones, or share the workers'."""
    resource: str | None = None
    """A custom Ray resource that marks the nodes for scorers; each takes one unit."""

    @field_validator("languages")
    @classmethod
    def _are_shares(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        entries = tuple("".join(entry.lower().split()) for entry in entries)
        if not all(re.fullmatch(r"[a-z]{2,3}=(\d+\.?\d*|\.\d+)", entry) for entry in entries):
            raise ValueError("write each as a language code and its share, such as en=0.9")
        shares = _shares(entries)
        if len(shares) < len(entries) or round(sum(shares.values()), 6) > 1:
            raise ValueError("name each language once, with shares that add up to 1 at most")
        return entries

    @field_validator("sources")
    @classmethod
    def _are_weights(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        if not all(re.fullmatch(r".*[^/\s].*=\s*(\d+\.?\d*|\.\d+)\s*", entry) for entry in entries):
            raise ValueError("write each as a name and its share, such as shop.csv=0.3")
        if len(_shares(entries)) < len(entries):
            raise ValueError("name each source once")
        return entries

    @model_validator(mode="after")
    def _has_texts_to_score(self) -> Self:
        if self.uncaptioned and self.policy != "uniform":
            raise ValueError(f"selection.policy={self.policy} scores texts, so selection.uncaptioned needs uniform")
        return self

    @property
    def language_shares(self) -> dict[str, float]:
        return _shares(self.languages)

    @property
    def source_weights(self) -> dict[str, float]:
        return _shares(self.sources)

    @property
    def filters(self) -> bool:
        return self.policy != "uniform" and self.filter_ratio != 0

    @property
    def screens(self) -> bool:
        return self.policy == "learnability" and self.screen

    @property
    def uses_student(self) -> bool:
        return self.policy in ("learnability", "hard_learner") and self.filters

    @property
    def uses_reference(self) -> bool:
        return self.policy in ("learnability", "easy_reference", "static")

    @property
    def uses_cache(self) -> bool:
        return self.uses_reference and not self.reference

    @property
    def reads_pixels(self) -> bool:
        """Whether a model looks at the images before they are chosen."""
        return self.uses_student or (self.uses_reference and not self.uses_cache)

    @property
    def needs_scorers(self) -> bool:
        """Otherwise each rank finds its own rows."""
        return self.filters or self.reads_pixels

    @property
    def actors(self) -> int:
        return self.scorers if self.needs_scorers else 0

    def weights_step(self, step: int) -> int:
        """The number of updates behind the student that scores `step`, counted from 1. Timing plays no part."""
        return max(0, step - 1 - self.ahead) // self.refresh_every * self.refresh_every

    def super_batch(self, batch_size: int) -> int:
        ratio = _PLAIN_RATIO if self.filter_ratio is None else self.filter_ratio
        return round(batch_size / (1 - ratio)) if self.filters else batch_size

    def fitted(self, samples: int, examples: int) -> Self:
        """With the filtering ratio for a run that trains on `examples` pairs from a dataset of `samples`."""
        if self.policy != "learnability" or self.filter_ratio is not None:
            return self
        candidates = min(_MOST_CANDIDATES_PER_PAIR, _MOST_PASSES * (samples - self.held_out) / examples)
        ratio = 1 - 1 / candidates if candidates >= _LEAST_CANDIDATES_PER_PAIR else 0.0
        return self.model_copy(update={"filter_ratio": ratio})


def _shares(entries: tuple[str, ...]) -> dict[str, float]:
    return {name.strip(): float(share) for name, share in (entry.rsplit("=", 1) for entry in entries)}

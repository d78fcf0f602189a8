from typing import Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from pairloom.curation.core.config import Section


class FilterSettings(Section):
    min_side: NonNegativeInt = 32
    """Drop images whose original has a shorter side."""
    max_aspect: float | None = Field(None, ge=1)
    """Drop images whose long side is more than this many times their short side."""
    blank: bool = True
    """Drop images of one flat colour."""
    placeholders: bool = True
    """Drop a picture that comes from many origins under unrelated captions."""
    require_text: bool = False
    """Drop pairs that have no text, or whose text was discarded."""
    min_words: NonNegativeInt = 0
    """Drop texts with fewer words. In scripts without spaces, words are estimated from characters."""
    min_characters: NonNegativeInt = 0
    """Drop texts with fewer characters."""
    languages: tuple[str, ...] = ()
    """Keep only texts in these languages (ISO 639 codes, or `und`). Empty keeps all."""
    blocked_hosts: tuple[str, ...] = ()
    """Drop images from these hosts and their subdomains, unfetched. `@FILE` names a file with one on each line."""
    blocked_hashes: tuple[str, ...] = ()
    """Drop image files with these SHA-256 sums. `@FILE` names a file with one on each line."""
    function: str | None = Field(None, pattern=r"^.+:\w+$")
    """Your own rule, as `FILE.py:NAME` or `MODULE:NAME`. It takes a pair and returns whether to keep it."""
    min_score: float | None = Field(None, ge=-1, le=1)
    """Drop pairs whose image-text cosine is lower. Needs `--embed`."""
    top_share: float | None = Field(None, gt=0, le=1)
    """Keep this share of each language's pairs, the best scored. Needs `--embed`."""

    @field_validator("languages")
    @classmethod
    def _as_in_the_ledger(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        import langcodes

        from pairloom.curation.text.language import UNDETERMINED, language_code

        for code in given:
            if not langcodes.tag_is_valid(code):
                raise ValueError(f"{code!r} is not a language code such as en or zh")
        return tuple(language_code(code) or UNDETERMINED for code in given)


class ContentSettings(Section):
    prompts: tuple[str, ...] = ()
    """Drop images that the reference finds better described by these than by the neutral prompts. Needs `--embed`."""
    neutral_prompts: tuple[str, ...] = (
        "a person",
        "a group of people",
        "children playing",
        "people doing sports",
        "people at the beach",
        "an animal",
        "a plant",
        "food",
        "a product",
        "clothing",
        "a vehicle",
        "a building",
        "a room",
        "a street",
        "a landscape",
        "an illustration",
        "a document or a screenshot",
    )
    """What everything else looks like."""
    classifier: str | None = None
    """A Transformers image classifier with safetensors weights, by Hugging Face name or folder."""
    labels: tuple[str, ...] = ()
    """The classifier's labels to drop."""
    threshold: float = Field(0.8, gt=0, lt=1)
    """Drop an image once the prompts, or the labels, hold this much of the probability."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if bool(self.classifier) != bool(self.labels):
            raise ValueError("content.classifier and content.labels go together")
        if self.prompts and not self.neutral_prompts:
            raise ValueError("content.prompts need content.neutral_prompts to be compared with")
        return self


class PruneSettings(Section):
    similarity: float | None = Field(None, gt=0, lt=1)
    """Of samples whose image embeddings have a higher cosine, keep one (SemDeDup). Needs `--embed`."""
    cluster_size: PositiveInt = 5000
    """Samples are compared within clusters of about this many."""


class BalanceSettings(Section):
    concepts: str | None = None
    """A file with one concept on each line. Texts that name none are dropped, and common ones thinned (MetaCLIP)."""
    cap: PositiveInt = 20_000
    """About the most English pairs kept for one concept. Other languages get the cap that leaves the same tail."""

"""Every setting of a curation job."""

from typing import Literal, Self

from pydantic import PositiveInt, model_validator

from pairloom.curation.core.config import Section
from pairloom.curation.dedup.settings import DedupSettings
from pairloom.curation.fetching.settings import FetchSettings
from pairloom.curation.filters.settings import BalanceSettings, ContentSettings, FilterSettings, PruneSettings
from pairloom.curation.images.settings import ImageSettings
from pairloom.curation.models.locating import DEFAULT_REFERENCE
from pairloom.curation.regions.settings import RegionSettings
from pairloom.curation.sources.settings import SourceSettings
from pairloom.curation.text.settings import TextSettings


class EmbedSettings(Section):
    enabled: bool = False
    """Cache the reference's embeddings and score every pair (`--embed`)."""
    model: str = DEFAULT_REFERENCE
    """The reference: a SigLIP or SigLIP 2 model, by Hugging Face name or folder, or a run."""
    texts_per_language: PositiveInt | None = None
    """Embed at most this many of a sample's texts in each language. Training then draws from those."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the reference and the classifier run. `auto` takes a machine's GPUs if it has any, and else its CPU."""
    precision: Literal["auto", "float32", "bfloat16", "int8"] = "auto"
    """`auto` takes int8 on CPUs with AVX2 if the model bears it, else bfloat16 where that is fast, else float32."""


class PublishSettings(Section):
    max_texts: PositiveInt = 64
    """The most texts that one sample holds."""
    shard_samples: PositiveInt = 10_000
    """A new shard is closed once it has about this many samples. Small datasets get smaller shards."""


class CurateSettings(Section):
    source: SourceSettings = SourceSettings()
    fetch: FetchSettings = FetchSettings()
    image: ImageSettings = ImageSettings()
    text: TextSettings = TextSettings()
    filter: FilterSettings = FilterSettings()
    dedup: DedupSettings = DedupSettings()
    embed: EmbedSettings = EmbedSettings()
    content: ContentSettings = ContentSettings()
    prune: PruneSettings = PruneSettings()
    balance: BalanceSettings = BalanceSettings()
    regions: RegionSettings = RegionSettings()
    publish: PublishSettings = PublishSettings()

    @model_validator(mode="after")
    def _has_embeddings(self) -> Self:
        needing = {
            "filter.min_score": self.filter.min_score,
            "filter.top_share": self.filter.top_share,
            "content.prompts": self.content.prompts or None,
            "prune.similarity": self.prune.similarity,
        }
        for key, value in needing.items():
            if value is not None and not self.embed.enabled:
                raise ValueError(f"{key} needs embeddings: add --embed")
        if self.regions.categories and not self.regions.enabled:
            raise ValueError("regions.categories needs the detector: add --regions")
        return self

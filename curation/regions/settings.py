from typing import Literal

from pydantic import Field

from pairloom.curation.core.config import Section

DEFAULT_DETECTOR = "google/owlvit-base-patch32"
# Boxes kept of each image: enough for the objects that captions name, in half the bytes of its stored JPEG.
CANDIDATES = 32


class RegionSettings(Section):
    enabled: bool = False
    """Find a box for each thing that a sample's texts name (`--regions`)."""
    model: str = DEFAULT_DETECTOR
    """The detector: an OWL-ViT or OWLv2 model, by Hugging Face name or folder."""
    categories: tuple[str, ...] = ()
    """English names to look for in every image, whatever its texts. `@FILE` stands for a file with one on each line."""
    min_score: float = Field(0.2, gt=0, lt=1)
    """The least probability of a region. The default suits the default detector."""
    min_further_score: float = Field(0.35, ge=0, lt=1)
    """The least probability of each region after an image's best, which is right more often than its score says."""
    max_overlap: float = Field(0.5, gt=0, le=1)
    """Of two boxes with a larger intersection over union, the weaker goes."""
    max_per_image: int = Field(16, ge=1, le=CANDIDATES)
    """The most regions that one sample holds."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the detector runs. `auto` takes a machine's GPUs if it has any, and else its CPU."""
    precision: Literal["auto", "float32", "bfloat16", "int8"] = "auto"
    """`auto` takes bfloat16 where that is fast, else int8 on CPUs with VNNI, else float32."""

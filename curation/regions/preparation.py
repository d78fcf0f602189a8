"""Pins the detector and reads the categories, without loading any model library."""

import json
import os
from pathlib import Path

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.errors import UsageError
from pairloom.curation.dataset.manifest import Manifest, PinnedDetector
from pairloom.curation.models.locating import CLASSIFIER_FILES, model_folder, revision_of
from pairloom.curation.regions.settings import RegionSettings
from pairloom.curation.sources.lists import lines_of

MAX_CATEGORIES = 50_000
_TOKENIZER_FILES = ("tokenizer_config.json", "vocab.json", "merges.txt")


def detector_folder(name: str, revision: str | None = None) -> Path:
    # A folder that Transformers saved has tokenizer.json in place of the two vocabulary files.
    tokenizer = ("tokenizer.json",) if Path(name, "tokenizer.json").exists() else _TOKENIZER_FILES
    kind = json.loads((model_folder(name, revision, CLASSIFIER_FILES) / "config.json").read_bytes()).get("model_type")
    if kind not in ("owlvit", "owlv2"):
        raise UsageError(f"regions.model: {name} is a model of type {kind!r}, not OWL-ViT or OWLv2")
    return model_folder(name, revision, (*CLASSIFIER_FILES, *tokenizer))


def pin_detector(settings: RegionSettings, earlier: PinnedDetector | None) -> PinnedDetector:
    """A dataset stays on the revision that found its first regions."""
    folder = detector_folder(settings.model, earlier.revision if earlier and earlier.model == settings.model else None)
    listed = digest(category_names(settings)) if any(entry.startswith("@") for entry in settings.categories) else None
    return PinnedDetector(
        model=settings.model, revision=revision_of(folder), precision=settings.precision, listed=listed
    )


def finds_same_regions(version: Manifest, detector: PinnedDetector, settings: RegionSettings) -> bool:
    """Whether a sample with the same texts would get the regions that it has in that version."""
    rules = settings.model_dump(mode="json", exclude={"device"})
    return version.detector == detector and all(version.settings.get(f"regions.{at}") == rules[at] for at in rules)


def category_names(settings: RegionSettings) -> list[str]:
    names = []
    for entry in settings.categories:
        if not entry.startswith("@") and (os.path.isfile(entry) or entry.endswith(".txt")):
            raise UsageError(f"regions.categories: to read the names in {entry}, write @{entry}")
        names += lines_of(entry[1:], "regions.categories") if entry.startswith("@") else [entry]
    if len(names) > MAX_CATEGORIES:
        raise UsageError(f"regions.categories lists {len(names):,} names; the limit is {MAX_CATEGORIES:,}")
    return names

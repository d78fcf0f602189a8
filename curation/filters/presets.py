"""Named groups of curation settings."""

from collections.abc import Iterable
from typing import Any

from pairloom.curation.core.errors import UsageError

PRESETS: dict[str, dict[str, Any]] = {
    "webli": {"embed.enabled": True, "image.ocr": True, "filter.require_text": True, "filter.top_share": 0.1},
    "datacomp-basic": {
        "filter.require_text": True,
        "filter.languages": ["en"],
        "filter.min_words": 3,
        "filter.min_characters": 6,
        "filter.min_side": 200,
        "filter.max_aspect": 3,
    },
    "unsafe": {
        "embed.enabled": True,
        "content.prompts": ["pornography", "explicit nudity", "a sexual act", "gore and bloody wounds", "a dead body"],
    },
}


def preset_settings(names: Iterable[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name in names:
        if name not in PRESETS:
            raise UsageError(f"there is no preset {name!r}; choose from {', '.join(PRESETS)}")
        settings |= PRESETS[name]
    return settings

"""Compares distinct images with each other and with evaluation sources."""

from collections.abc import Mapping, Sequence
from typing import Any

from pairloom.curation.dataset.manifest import Manifest
from pairloom.curation.errors import PairloomError
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.job import Home, Job


def find_matches(
    engine: Engine,
    job: Job,
    images: Sequence[Home],
    evaluation: Mapping[str, Sequence[Home]],
    previous: Manifest | None,
) -> tuple[list[str], dict[str, Any]]:
    if evaluation:
        raise PairloomError("--exclude is not available yet")
    return [], {}

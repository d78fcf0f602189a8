"""The model card: where the model came from, and how to use it."""

import posixpath
from pathlib import Path
from urllib.parse import urlsplit

import jinja2
import yaml

from pairloom.curation.models.siglip import Siglip
from pairloom.trainer.runs.run import RunRecord

_TEMPLATE = Path(__file__).with_name("card.md")


def model_card(model: Siglip, library: str, source: str, record: RunRecord | None, step: int | None) -> bytes:
    settings = record.settings.model_dump(mode="json", exclude_defaults=True) if record else {}
    template = jinja2.Template(_TEMPLATE.read_text("utf-8"), trim_blocks=True, undefined=jinja2.StrictUndefined)
    card = template.render(
        library=library,
        shape=model.architecture,
        preprocessor=model.preprocessor,
        parameters=sum(tensor.numel() for tensor in model.weights.values()),
        source=_public_name(source),
        record=record,
        dataset=record and _public_name(record.dataset),
        step=step,
        settings=yaml.safe_dump(_without_locations(settings), allow_unicode=True, sort_keys=False).strip(),
    )
    return card.encode() + b"\n"


def _public_name(location: str) -> str:
    """A card gets published, and a path or URL may hold a user's name or a secret. Hugging Face names stay whole."""
    if location.startswith(("/", ".")) or "://" in location:
        return posixpath.basename(urlsplit(location).path.rstrip("/"))
    return location


def _without_locations(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_locations(inner) for key, inner in value.items()}
    return _public_name(value) if isinstance(value, str) else value

"""The settings reference, made from the settings themselves."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, get_args, get_origin

from pairloom.curation.core.config import fields_of
from pairloom.curation.filters.presets import PRESETS
from pairloom.curation.settings import CurateSettings
from pairloom.trainer.config.recipes import RECIPES
from pairloom.trainer.config.settings import TrainSettings


def settings_reference() -> str:
    """Every setting, preset and recipe, in Markdown."""
    return "\n".join(_lines())


def _lines() -> Iterator[str]:

    yield "# Settings\n"
    yield "Give them as `--set KEY=VALUE`, or in a YAML file with `--config`, nested or dotted. Write a list as `a,b`"
    yield "or `[a, b]`, and unset a value with `null`. A file has at most 1 MiB and 8 levels, and no aliases."
    yield "`pairloom settings` prints this page."
    for command, section, kind, groups in (
        ("curate", CurateSettings, "preset", PRESETS),
        ("train", TrainSettings, "recipe", RECIPES),
    ):
        yield f"\n## {command}\n\n| setting | default | meaning |\n|---|---|---|"
        for key, field in fields_of(section):
            choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            meaning = " ".join((field.description or "").split()) + (f" One of {_value(choices)}." if choices else "")
            yield f"| `{key}` | {_value(field.default)} | {meaning} |"
        yield f"\n| `--{kind}` | sets |\n|---|---|"
        yield from (f"| `{name}` | {_assignments(values)} |" for name, values in groups.items())


def _assignments(values: Mapping[str, Any]) -> str:
    return "; ".join(f"`{key}` to {_value(value)}" for key, value in values.items())


def _value(value: Any) -> str:
    if isinstance(value, tuple | list):
        return ", ".join(map(_value, value))
    return "" if value is None else f"`{str(value).lower() if isinstance(value, bool) else value}`"

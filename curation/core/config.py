"""Typed settings from defaults, a YAML file and KEY=VALUE overrides."""

import difflib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import fsspec
import yaml
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from pairloom.curation.core.credentials import avoid_metadata_probes
from pairloom.curation.core.errors import UsageError

MAX_CONFIG_BYTES = 1 << 20
MAX_CONFIG_DEPTH = 8


class Section(BaseModel):
    """A group of settings. A field's docstring is its entry in the settings reference."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


def fields_of(section: type[Section], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from fields_of(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        flat |= flattened(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return flat


def resolve[SectionT: Section](section: type[SectionT], *layers: Mapping[str, Any]) -> SectionT:
    """Checks the layers, nested or dotted, and lays them over the defaults. A later layer wins."""
    known = dict(fields_of(section))
    nested: dict[str, Any] = {}
    for layer in layers:
        for key, value in flattened(layer).items():
            if value in ("", None) and any(name.startswith(f"{key}.") for name in known):
                continue  # A heading whose lines are all commented out.
            if key not in known:
                raise UsageError(f"unknown setting {key!r}; did you mean {_nearest(key, known)!r}?")
            *groups, name = key.split(".")
            group = nested
            for part in groups:
                group = group.setdefault(part, {})
            group[name] = _as_typed(value, known[key])
    try:
        return section.model_validate(nested)
    except ValidationError as error:
        problem = error.errors()[0]
        key, message = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
        where = "" if isinstance(problem["input"], dict) else f"{key}={problem['input']}: "
        raise UsageError(where + message[0].lower() + message[1:]) from None


def with_absolute_paths(settings: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """Paths are remembered, and read by workers, far from where they were typed. Also as `@PATH` and `PATH:NAME`."""

    def absolute(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [absolute(item) if str(item).startswith("@") else item for item in value]
        if not isinstance(value, str | os.PathLike):
            return value
        mark, path, name = re.fullmatch(r"(@?)(.*?)((?<=\.py):\w+)?", os.fspath(value), re.DOTALL).groups("")  # type: ignore[union-attr]
        path = os.path.expanduser(path)
        return mark + os.path.abspath(path) + name if os.path.exists(path) else value

    return dict(settings) | {key: absolute(settings[key]) for key in keys if key in settings}


def read_config(url: str | os.PathLike[str] | None) -> dict[str, Any]:
    if url is None:
        return {}
    avoid_metadata_probes(os.fspath(url))
    try:
        with fsspec.open(url) as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read the settings file {url}: {error.strerror or error}") from None
    if len(content) > MAX_CONFIG_BYTES:
        raise UsageError(f"the settings file {url} is larger than {MAX_CONFIG_BYTES:,} bytes")
    settings = _parse_yaml(content, str(url)) or {}
    if not isinstance(settings, dict):
        raise UsageError(f"the settings file {url} must hold lines such as 'key: value'")
    return settings


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    settings = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise UsageError(f"--set {assignment}: write it as KEY=VALUE")
        settings[key] = _parse_yaml(value, f"--set {key}") if value.startswith("[") else value
    return settings


class _TextLoader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        # YAML would let a second `filter:` silently undo the first.
        for key, count in Counter(str(key.value) for key, _ in node.value).items():
            if count > 1:
                raise yaml.YAMLError(f"{key!r} is given twice")
        return super().construct_mapping(node, deep)


def _parse_yaml(content: str | bytes, where: str) -> Any:
    try:
        depth = 0
        for event in yaml.parse(content):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_CONFIG_DEPTH or isinstance(event, yaml.AliasEvent):
                raise UsageError(f"{where}: settings nest at most {MAX_CONFIG_DEPTH} deep and take no YAML aliases")
        # Values stay text until their field's type reads them; YAML alone would read Norwegian, `no`, as false.
        return yaml.load(content, Loader=_TextLoader)
    except yaml.YAMLError as error:
        raise UsageError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from None


def _as_typed(value: Any, field: FieldInfo) -> Any:
    """Reads the spellings that only make sense for the field: `null`, and `a,b` for a list."""
    if not isinstance(value, str):
        return value
    if isinstance(field.default, tuple):
        return [item.strip() for item in value.split(",") if item.strip()]
    return None if value in ("", "null", "~") else value


def _nearest(key: str, known: Iterable[str]) -> str:
    def likeness(candidate: str) -> float:
        return max(
            difflib.SequenceMatcher(None, key, spelling).ratio() for spelling in (candidate, candidate.split(".")[-1])
        )

    return max(known, key=likeness)

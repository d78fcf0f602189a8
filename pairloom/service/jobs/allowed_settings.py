"""The settings that a job submitted over HTTP may use. One that is not listed here is refused."""

import os
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from pairloom.curation.core import roots
from pairloom.curation.core.config import Section, fields_of, flattened, parse_assignments, resolve
from pairloom.curation.core.errors import UsageError
from pairloom.curation.models.locating import DEFAULT_REFERENCE
from pairloom.service.policy import Policy

# They name no file, model, host or code, and guard nothing.
HARMLESS = {
    "": "activation_checkpointing batch_size checkpoint_every compile cpus device micro_batch parallelism precision "
    "restarts seed steps trainer_resource workers",
    "augment": "crop drop_patches drop_tokens flip tone",
    "balance": "cap",
    "content": "labels neutral_prompts prompts threshold",
    "contrastive": "loss margin momentum negatives queue weight",
    "decoder": "box_bins depth parallel_share phrase_length weight",
    "dedup": "min_agreement min_overlap near scan",
    "distill": "labels least_area regime teacher_size temperature template weight",
    "embed": "device enabled precision texts_per_language",
    "eval": "every language",
    "filter": "blank languages max_aspect min_characters min_score min_side min_words placeholders require_text "
    "top_share",
    "finetune": "learning_rate selects_alone share",
    "image": "ocr quality short_side",
    "model": "context_length freeze heads image_size patch_size positions size text_depth vision_depth vocabulary "
    "width",
    "optimizer": "beta2 clip_norm kind learning_rate warmup weight_decay",
    "prune": "cluster_size similarity",
    "publish": "max_texts shard_samples",
    "regions": "device enabled max_overlap max_per_image min_further_score min_score precision",
    "resolution": "image_size naflex_lengths patch_size start stretch",
    "selection": "ahead chunks cpus filter_ratio gain gpus held_out hold_languages image_size languages policy sources "
    "refresh_every resource scorers screen uncaptioned",
    "self_distillation": "head_width local_side local_views loss masked_share masked_weight momentum prototypes start"
    " weight",
    "source": "encoding folder_labels id_column image_column lang_column text_columns text_template url_column",
    "text": "drop_boilerplate mask_contacts max_length min_length",
}
# Guards, which a job may only tighten.
CEILINGS = (
    "fetch.connections",
    "fetch.max_bytes",
    "fetch.max_failure_share",
    "fetch.per_host",
    "fetch.retries",
    "fetch.silence",
    "fetch.timeout",
    "source.max_image_bytes",
)
FILES = (
    "balance.concepts",
    "eval.depth",
    "eval.labels",
    "eval.linear",
    "eval.normals",
    "eval.referring",
    "eval.retrieval",
    "eval.segmentation",
    "eval.zeroshot",
)
LISTS_WITH_FILES = ("eval.templates", "filter.blocked_hashes", "filter.blocked_hosts", "regions.categories")
MODELS = (
    "content.classifier",
    "distill.teacher",
    "embed.model",
    "model.backbone",
    "model.start_from",
    "regions.model",
    "selection.reference",
)
ALLOWED = frozenset(
    [f"{group}.{name}".lstrip(".") for group, names in HARMLESS.items() for name in names.split()]
    + [*CEILINGS, *FILES, *LISTS_WITH_FILES, *MODELS]
)


class SettingsCheck:
    def __init__(self, section: type[Section], policy: Policy, trusted: Mapping[str, Any]) -> None:
        """`trusted` holds what pairloom or the operator chose: a recipe, presets, the service's own settings."""
        self._section, self._policy, self._trusted = section, policy, trusted
        self._defaults = to_jsonable_python({key: field.default for key, field in fields_of(section)})
        self._usual = self._defaults | to_jsonable_python(flattened(trusted))

    def admitted(self, given: Mapping[str, Any], stored: Mapping[str, Any], owner: str) -> dict[str, Any]:
        """The given settings as the job gets them: typed, and with their locations resolved.

        The dataset or run `owner` hands its `stored` settings to the job, and may have been made by anyone.
        """
        texts = parse_assignments(f"{key}={value}" for key, value in given.items() if isinstance(value, str))
        given = dict(given) | texts
        # Unknown names are left to `resolve`, which suggests the right one.
        if refused := [key for key in given if key in self._defaults and key not in ALLOWED]:
            raise UsageError(f"{refused[0]} cannot be set over HTTP")
        typed = flattened(resolve(self._section, self._trusted, stored, given).model_dump(mode="json"))
        for key in sorted(flattened(stored).keys() & typed.keys() - given.keys()):
            try:
                self._checked(key, typed[key], stored=True)
            except UsageError as error:
                raise UsageError(f"{owner} keeps the setting {key}={typed[key]}, but {error}") from None
        return {key: self._checked(key, typed[key], stored=False) for key in given if key in typed}

    def _checked(self, key: str, value: Any, *, stored: bool) -> Any:
        if value == self._usual[key] or (value == self._defaults[key] and key not in CEILINGS):
            return value
        if key not in ALLOWED:
            raise UsageError("that cannot be used over HTTP; run this job from the command line")
        if key in CEILINGS and value > self._usual[key]:
            raise UsageError(f"{key} can be at most {self._usual[key]} over HTTP")
        if key in LISTS_WITH_FILES:
            return [f"@{self._file(item[1:], stored)}" if item.startswith("@") else item for item in value]
        if value is not None and key in FILES:
            return self._file(value, stored)
        if value is not None and key in MODELS:
            return self._model(key, value, stored)
        return value

    def _file(self, location: str, stored: bool) -> str:
        if "{}" in location or (stored and not (os.path.isabs(location) or roots.is_url(location))):
            raise UsageError(f"{location} is not a path under the service's roots")
        return self._policy.located_exactly(location)

    def _model(self, key: str, name: str, stored: bool) -> str:
        # Such as resnet18, which timm builds without reading anything.
        is_architecture = key == "model.backbone" and name.isidentifier()
        if is_architecture or name in self._policy.models or name == DEFAULT_REFERENCE:
            return name
        if not (os.path.isabs(name) or roots.is_url(name) or os.path.exists(self._policy.located(name))):
            raise UsageError(f"{key}: {name} is no folder under the roots, nor a model allowed with `serve --model`")
        folder = self._file(name, stored)
        for entry in os.listdir(folder) if os.path.isdir(folder) else ():
            self._policy.located(os.path.join(folder, entry))
        return folder

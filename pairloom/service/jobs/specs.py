"""Each kind of job: what can be asked for, whether the policy allows it, and the command that does it."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, TypeAdapter, ValidationError, model_validator

from pairloom.curation.core.errors import UsageError
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import Manifest, newest_manifest
from pairloom.curation.filters.presets import preset_settings
from pairloom.curation.settings import CurateSettings
from pairloom.service.fields import Body, Id, Line, Name, Text
from pairloom.service.jobs.allowed_settings import SettingsCheck
from pairloom.service.policy import Policy
from pairloom.trainer.config.recipes import DEFAULT_RECIPE, recipe_settings
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.runs.run import is_run, open_run


def _not_nested(value: Any) -> Any:
    if isinstance(value, dict):
        raise ValueError("write settings under dotted names, such as embed.enabled")
    return value


Scalar = StrictBool | int | float | Line
Value = Annotated[Scalar | list[Scalar] | None, BeforeValidator(_not_nested)]
Settings = Annotated[dict[Name, Value], Field(max_length=200)]
Texts = Annotated[list[Text], Field(max_length=1000)]


class _Spec(Body):
    dataset: Text
    """A folder or URL under the service's roots. A relative one is under the first root."""

    @property
    def target(self) -> str:
        """What the job writes. Two jobs with one target never run at once."""
        return self.dataset

    def admitted(self, policy: Policy) -> Self:
        """The same job with its locations resolved and its settings typed, or UsageError."""
        with policy.confining():
            located = self.model_copy(update={"dataset": policy.located_exactly(self.dataset)})
            fields = dict(located) | located._checked_fields(policy)
        try:
            return self.model_validate(fields)
        except ValidationError as error:
            problem = error.errors()[0]
            raise UsageError(f"{problem['loc'][0]}, once resolved: {problem['msg']}") from None

    def file_settings(self, policy: Policy) -> dict[str, Any]:
        """What the command gets as its settings file."""
        return {}

    def _checked_fields(self, policy: Policy) -> dict[str, Any]:
        return {}


class Curate(_Spec):
    """Add sources to a dataset. Without any, publish its reviews and changed settings."""

    kind: Literal["curate"]
    sources: Texts = Field([])
    exclude: Texts = Field([])
    """Evaluation sources, whose images are kept out."""
    move_sources: Annotated[dict[Text, Text], Field(max_length=1000)] = Field({})
    """Earlier sources, and where they are now."""
    remove_sources: Texts = Field([])
    allow_loss: StrictBool = False
    """Let samples go whose images are gone or spoiled."""
    presets: Annotated[list[Name], Field(max_length=20)] = Field([])
    settings: Settings = Field({})
    """Under dotted names, such as `embed.enabled`."""
    workers: int | None = Field(None, ge=1, le=256)

    def arguments(self, policy: Policy) -> list[str]:
        options = _options(out=self.dataset, exclude=self.exclude, preset=self.presets, workers=self.workers)
        changes = _options(remove_source=self.remove_sources, allow_loss=self.allow_loss)
        # Checked locations are absolute, so neither can be read as an option.
        moves = (word for move in self.move_sources.items() for word in ("--move-source", *move))
        return [*options, *changes, *moves, *policy.curate_options, *_positional(self.sources)]

    def file_settings(self, policy: Policy) -> dict[str, Any]:
        return policy.fetch | self.settings

    def _checked_fields(self, policy: Policy) -> dict[str, Any]:
        trusted, manifest = preset_settings(self.presets) | policy.fetch, newest_manifest(Store(self.dataset))
        stored = {key: value for key, value in manifest.settings.items() if key not in trusted} if manifest else {}
        settings = SettingsCheck(CurateSettings, policy, trusted).admitted(self.settings, stored, self.dataset)
        located = {name: list(map(policy.located, getattr(self, name))) for name in ("sources", "exclude")}
        moved = {policy.located_exactly(old): policy.located_exactly(new) for old, new in self.move_sources.items()}
        removed = list(map(policy.located_exactly, self.remove_sources))
        return located | {"settings": settings, "move_sources": moved, "remove_sources": removed}


class Train(_Spec):
    """Train on a dataset's newest version, or resume a run."""

    kind: Literal["train"]
    run: Text
    recipe: Name | None = None
    settings: Settings = Field({})

    @property
    def target(self) -> str:
        return self.run

    def arguments(self, policy: Policy) -> list[str]:
        return [*_options(out=self.run, recipe=self.recipe), *policy.train_options, *_positional([self.dataset])]

    def file_settings(self, policy: Policy) -> dict[str, Any]:
        return self.settings

    def _checked_fields(self, policy: Policy) -> dict[str, Any]:
        run = policy.located_exactly(self.run)
        record = open_run(run).record if is_run(Store(run)) else None
        recipe = self.recipe or (record.recipe if record else DEFAULT_RECIPE)
        stored = record.settings.model_dump(mode="json") if record else {}
        settings = SettingsCheck(TrainSettings, policy, recipe_settings(recipe)).admitted(self.settings, stored, run)
        if (manifest := newest_manifest(Store(self.dataset))) and not manifest.reference:
            # Training may first curate the dataset again, to embed it.
            _check_dataset(manifest, self.dataset, policy)
        return {"run": run, "settings": settings}


class Takedown(_Spec):
    """Remove images and their near copies from every version, and keep them out."""

    kind: Literal["takedown"]
    names: Texts = Field([])
    """URLs, paths, ids, keys or SHA-256 sums."""
    hosts: Texts = Field([])
    examples: Texts = Field([])
    """Image files under the roots."""
    exact: bool = False
    """Take the names as they are, and leave the addresses that nearly fit them."""
    dry_run: bool = False

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.names or self.hosts or self.examples):
            raise ValueError("give at least one name, host or example")
        return self

    def arguments(self, policy: Policy) -> list[str]:
        options = _options(host=self.hosts, exact=self.exact, dry_run=self.dry_run)
        return [*options, *_positional([self.dataset, *self.names, *self.examples])]

    def _checked_fields(self, policy: Policy) -> dict[str, Any]:
        return {"examples": list(map(policy.located, self.examples))}


class Gc(_Spec):
    """Free old versions, and what no kept version needs."""

    kind: Literal["gc"]
    keep: Id
    """How many of the newest versions stay."""
    staging: bool = False
    forget_runs: Texts = Field([])
    """Runs under the roots, perhaps deleted ones, for which no version is to be kept any longer."""
    dry_run: bool = False

    def arguments(self, policy: Policy) -> list[str]:
        options = _options(keep=self.keep, staging=self.staging, forget_run=self.forget_runs, dry_run=self.dry_run)
        return [*options, *_positional([self.dataset])]

    def _checked_fields(self, policy: Policy) -> dict[str, Any]:
        return {"forget_runs": list(map(policy.located_exactly, self.forget_runs))}


class Compact(_Spec):
    """Rewrite the shards to an even size, with their current texts."""

    kind: Literal["compact"]
    shard_samples: Id | None = None

    def arguments(self, policy: Policy) -> list[str]:
        return [*_options(shard_samples=self.shard_samples), *_positional([self.dataset])]

    def _checked_fields(self, policy: Policy) -> dict[str, Any]:
        if manifest := newest_manifest(Store(self.dataset)):
            _check_dataset(manifest, self.dataset, policy)
        return {}


Spec = Annotated[Curate | Train | Takedown | Gc | Compact, Field(discriminator="kind")]
Steps = Annotated[list[Spec], Field(min_length=1, max_length=10)]
STEPS: TypeAdapter[list[Spec]] = TypeAdapter(Steps)


def _check_dataset(manifest: Manifest, location: str, policy: Policy) -> None:
    SettingsCheck(CurateSettings, policy, {}).admitted({}, manifest.settings, location)


def _options(**values: Any) -> Iterable[str]:
    """Each as one word, so that no value can be read as another option."""
    for name, value in values.items():
        option = f"--{name.replace('_', '-')}"
        if value is True:
            yield option
        elif value:
            yield from (f"{option}={item}" for item in (value if isinstance(value, list) else [value]))


def _positional(values: list[str]) -> list[str]:
    return ["--", *values] if values else []

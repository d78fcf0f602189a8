"""`train`, for Python and the command line alike."""

from collections.abc import Mapping
from typing import Any

from pairloom.curating import Location, curate
from pairloom.curation.config import flattened, read_config, resolve, with_absolute_paths
from pairloom.curation.dataset.reader import Dataset, open_dataset
from pairloom.curation.errors import UsageError
from pairloom.curation.models.locating import model_folder
from pairloom.curation.progress import say
from pairloom.curation.selection.shares import check_size, usable_count
from pairloom.curation.storage import INCOMPLETE, Store
from pairloom.trainer.cluster.launch import Launch, launch_and_follow
from pairloom.trainer.distillation.preparing import fitted_to_teacher, with_pinned_teacher
from pairloom.trainer.evaluation.settings import PATHS
from pairloom.trainer.recipes import DEFAULT_RECIPE, recipe_settings
from pairloom.trainer.runs import Run, RunRecord, create_run, is_run, open_run
from pairloom.trainer.settings import TrainSettings

# These say how a run is carried out, not what it learns from, so a resumed run may change them.
_MAY_CHANGE = (
    *("activation_checkpointing", "checkpoint_every", "compile", "cpus", "device", "micro_batch", "parallelism"),
    *("precision", "restarts", "selection.cpus", "selection.gpus", "selection.resource", "trainer_resource", "workers"),
)
_MODEL_SETTINGS = ("model.start_from", "selection.reference")


def train(
    dataset: Location | Dataset,
    out: Location,
    *,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    config: Location | None = None,
    address: str | None = None,
) -> Run:
    """Trains on the dataset's newest version, or on the given one, and resumes the run if `out` holds one.

    `settings`, nested or dotted, wins over the YAML file `config`, which wins over the recipe.
    """
    store = Store(out)
    store.check_shared()
    given = given_settings(config, settings)
    run = open_run(out) if is_run(store) else None
    if run:
        resolved = _resumed_settings(run.record, recipe, given)
    else:
        resolved = resolve(TrainSettings, recipe_settings(recipe or DEFAULT_RECIPE), given)
        if store.fs.isfile(store.root) or set(store.names()) - {INCOMPLETE}:
            raise UsageError(f"--out {store.url()} is neither empty nor a run")
    if not address and resolved.device in ("cuda", "xla"):
        from pairloom.curation.models.devices import available_kind

        available_kind(resolved.device)
    if resolved.eval.kinds:
        from pairloom.trainer.evaluation.suite import Suite

        Suite(resolved.eval)
    opened = dataset if isinstance(dataset, Dataset) else open_dataset(dataset)
    if run:
        _check_same_data(run.record, opened)
    else:
        resolved = fitted_to_teacher(resolved)
        if "batch_size" not in given:
            resolved = with_batch_that_fits(resolved, opened)
        run = _new_run(store, ready_dataset(opened, resolved), recipe or DEFAULT_RECIPE, resolved)

    if run.step >= resolved.steps and (last := run.checkpoints.newest()) and last.step == run.step:
        say("This run has already finished.")
        return run
    say(f"Resuming from step {run.step:,}." if run.step else f"Training on version {run.record.dataset_version}.")
    try:
        launch_and_follow(run, Launch.of(run, opened.url, resolved, address))
    except UsageError:
        if not run.step and not store.names("metrics"):
            # Nothing was learned, and the corrected command must not be taken for a changed run.
            run.discard()
        raise
    return run


def given_settings(config: Location | None, settings: Mapping[str, Any] | None) -> dict[str, Any]:
    """Under dotted keys, and with what they name pinned down."""
    given = flattened(read_config(config)) | flattened(settings or {})
    return with_pinned_teacher(with_absolute_paths(given, [*_MODEL_SETTINGS, *PATHS]))


def with_batch_that_fits(settings: TrainSettings, dataset: Dataset) -> TrainSettings:
    """A recipe's batch shrinks until the dataset holds two of them, and still divides among devices."""
    samples, size = usable_count(dataset, settings.selection), settings.batch_size
    while 2 * size > samples and size % (2 * settings.workers) == 0 and size > 2:
        size //= 2
    if size < settings.batch_size and samples:
        say(f"The dataset has only {samples:,} samples to train on, so batch_size is {size}.")
    return settings.model_copy(update={"batch_size": size})


def ready_dataset(dataset: Dataset, settings: TrainSettings) -> Dataset:
    """Checks that a run can start, and publishes a version with reference embeddings if it needs them."""
    check_size(dataset, settings.selection, settings.batch_size)
    flat = flattened(settings.model_dump())
    for name in (flat[key] for key in _MODEL_SETTINGS):
        if name and not is_run(Store(name)):
            model_folder(name)
    if settings.decoder.weight and not any(part.regions for part in dataset.manifest.parts):
        say("This dataset has no regions, so the decoder learns captions only; `curate --regions` adds them.")
    if settings.selection.uses_cache and not dataset.manifest.reference:
        if dataset.version != open_dataset(dataset.url).version:
            raise UsageError(
                f"version {dataset.version} has no reference embeddings, which this selection.policy needs"
            )
        say(f"Selection by {settings.selection.policy} needs reference embeddings; computing them first.")
        dataset = curate([], dataset.url, embed=True)
    return dataset


def _new_run(store: Store, dataset: Dataset, recipe: str, settings: TrainSettings) -> Run:
    record = RunRecord(
        dataset=dataset.url,
        dataset_version=dataset.version,
        dataset_digest=dataset.manifest.identity,
        recipe=recipe,
        settings=settings,
    )
    return create_run(store, record)


def _resumed_settings(record: RunRecord, recipe: str | None, given: Mapping[str, Any]) -> TrainSettings:
    before = flattened(record.settings.model_dump())
    resolved = resolve(TrainSettings, before, given)
    now = flattened(resolved.model_dump()) | {"recipe": recipe or record.recipe}
    for key, value in (before | {"recipe": record.recipe}).items():
        if now[key] != value and key not in _MAY_CHANGE and not key.startswith("eval."):
            raise UsageError(
                f"this run was started with {key}={value}, not {now[key]}; use another --out for a new run"
            )
    return resolved


def _check_same_data(record: RunRecord, dataset: Dataset) -> None:
    pinned = record.dataset_version
    if dataset.version < pinned or open_dataset(dataset.url, pinned).manifest.identity != record.dataset_digest:
        raise UsageError(f"this run trains on version {pinned} of {record.dataset}; use another --out for a new run")

"""`train`, for Python and the command line alike."""

from collections.abc import Mapping, Sequence
from typing import Any

from pairloom.curation.core.config import flattened, read_config, resolve, with_absolute_paths
from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.curation.core.locations import Location, listed
from pairloom.curation.core.progress import say
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import versions
from pairloom.curation.dataset.reader import Dataset, open_dataset
from pairloom.curation.selection.pools import pools_of
from pairloom.curation.selection.shares import check_same_reference, check_size, usable_count
from pairloom.trainer.config.evaluation import PATHS
from pairloom.trainer.config.recipes import DEFAULT_RECIPE, recipe_settings
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.distributed.cluster.launch import Launch, launch_and_follow
from pairloom.trainer.export.pinning import is_pinned_as, with_pinned_models
from pairloom.trainer.loop.preflight import check_means, check_phases
from pairloom.trainer.model.teacher_spec import fitted_to_teacher
from pairloom.trainer.runs.run import Pin, Run, RunRecord, check_vacant, claimed, create_run, is_run, open_run

# These say how a run is carried out, not what it learns from, so a resumed run may change them.
_MAY_CHANGE = (
    *("activation_checkpointing", "checkpoint_every", "compile", "cpus", "device", "micro_batch", "parallelism"),
    *("precision", "restarts", "selection.cpus", "selection.gpus", "selection.resource", "trainer_resource", "workers"),
)
_MODEL_SETTINGS = ("model.start_from", "model.backbone", "distill.teacher", "selection.reference")


def train(
    dataset: Location | Sequence[Location],
    out: Location,
    *,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    config: Location | None = None,
    address: str | None = None,
) -> Run:
    """Trains on the dataset's newest version, or on the given one, and resumes the run if `out` holds one.

    Several datasets fill each batch by their sizes, or as `selection.sources` says.
    `settings`, nested or dotted, wins over the YAML file `config`, which wins over the recipe.
    """
    store, datasets = Store(out), listed(dataset, lambda location: location)
    if not datasets:
        raise UsageError("name a dataset to train on")
    store.check_shared()
    given = given_settings(config, settings)
    if is_run(store):
        return _resume(open_run(out), datasets, recipe, given, address)
    check_vacant(store)
    resolved = resolve(TrainSettings, recipe_settings(recipe or DEFAULT_RECIPE), given)
    opened = list(map(open_dataset, datasets))
    check_means(resolved, own_cluster=not address)
    record = _new_record(opened, recipe or DEFAULT_RECIPE, resolved, may_shrink_batch="batch_size" not in given)
    with claimed(store):
        if is_run(store):
            raise PairloomError(f"another `train` has started a run in {store.url()} meanwhile")
        return _trained(create_run(store, record), opened, record.settings, address)


def _resume(
    run: Run, datasets: list[Location], recipe: str | None, given: Mapping[str, Any], address: str | None
) -> Run:
    settings, opened = _resumed_settings(run.record, recipe, given), list(map(open_dataset, datasets))
    is_finished, pins = run.is_finished(), run.record.pins
    if len(opened) != len(pins):
        raise UsageError(f"this run trains on {', '.join(pin.url for pin in pins)}; use another --out for a new run")
    for pin, dataset in zip(pins, opened, strict=True):
        # `gc` does not keep the version of a finished run.
        is_gone = pin.version < dataset.version and pin.version not in versions(dataset.store)
        if not (is_finished and dataset.url == pin.url and is_gone):
            _check_same_data(pin, dataset)
    if is_finished:
        # They may have been moved since.
        run.announce_to_dataset(*(dataset.url for dataset in opened))
        say("This run has already finished.")
        return run
    check_means(settings, own_cluster=not address)
    with claimed(run.store):
        return _trained(run, opened, settings, address)


def _trained(run: Run, datasets: list[Dataset], settings: TrainSettings, address: str | None) -> Run:
    step = run.recover()
    run.announce_to_dataset(*(dataset.url for dataset in datasets))
    pinned = " and ".join(f"version {pin.version}" for pin in run.record.pins)
    say(f"Resuming from step {step:,}." if step else f"Training on {pinned}.")
    try:
        launch_and_follow(run, Launch(run=run.url, dataset=datasets[0].url, settings=settings, address=address))
    except UsageError:
        if not run.step and not run.store.names("metrics"):
            # Nothing was learned, and the corrected command must not be taken for a changed run.
            run.discard()
        raise
    return run


def given_settings(config: Location | None, settings: Mapping[str, Any] | None) -> dict[str, Any]:
    """Under dotted keys, and with absolute paths."""
    return with_absolute_paths(flattened(read_config(config)) | flattened(settings or {}), [*_MODEL_SETTINGS, *PATHS])


def with_batch_that_fits(settings: TrainSettings, datasets: list[Dataset]) -> TrainSettings:
    """A recipe's batch shrinks until the dataset holds two of them, and still divides among devices."""
    samples, size = usable_count(datasets, settings.selection) - settings.selection.held_out, settings.batch_size
    while 2 * size > samples and size % (2 * settings.workers) == 0 and size > 2:
        size //= 2
    if size < settings.batch_size and samples > 0:
        say(f"The dataset has only {samples:,} samples to train on, so batch_size is {size}.")
    return settings.model_copy(update={"batch_size": size})


def ready_datasets(datasets: list[Dataset], settings: TrainSettings) -> list[Dataset]:
    """Checks that a run can start, and publishes versions with reference embeddings if it needs them."""
    check_size(datasets, settings.selection, settings.batch_size)
    pools_of(datasets, settings.selection, settings.batch_size)
    datasets = [_ready_dataset(dataset, settings) for dataset in datasets]
    check_same_reference(datasets, settings.selection)
    return datasets


def _ready_dataset(dataset: Dataset, settings: TrainSettings) -> Dataset:
    if settings.decoder.weight and not any(part.regions for part in dataset.manifest.parts):
        say("This dataset has no regions, so the decoder learns captions only; `curate --regions` adds them.")
    if settings.selection.uses_cache and not dataset.manifest.reference:
        if dataset.version != open_dataset(dataset.url).version:
            raise UsageError(
                f"version {dataset.version} has no reference embeddings, which this selection.policy needs"
            )
        # Curation takes a second to import, and most runs do without it.
        from pairloom.api.curate import curate

        say(f"Selection by {settings.selection.policy} needs reference embeddings; computing them first.")
        dataset = curate([], dataset.url, embed=True)
    return dataset


def _new_record(datasets: list[Dataset], recipe: str, settings: TrainSettings, may_shrink_batch: bool) -> RunRecord:
    settings = fitted_to_teacher(with_pinned_models(settings))
    check_phases(settings)
    if may_shrink_batch:
        settings = with_batch_that_fits(settings, datasets)
    dataset, *further = ready_datasets(datasets, settings)
    return RunRecord(
        dataset=dataset.url,
        dataset_version=dataset.version,
        dataset_digest=dataset.manifest.identity,
        recipe=recipe,
        settings=settings,
        further_datasets=tuple(map(Pin.of, further)),
    )


def _resumed_settings(record: RunRecord, recipe: str | None, given: Mapping[str, Any]) -> TrainSettings:
    before = flattened(record.settings.model_dump())
    resolved = record.settings.changed(
        {key: value for key, value in given.items() if not is_pinned_as(value, before.get(key))}
    )
    now = flattened(resolved.model_dump()) | {"recipe": recipe or record.recipe}
    for key, value in (before | {"recipe": record.recipe}).items():
        if now[key] != value and key not in _MAY_CHANGE and not key.startswith("eval."):
            raise UsageError(
                f"this run was started with {key}={value}, not {now[key]}; use another --out for a new run"
            )
    return resolved


def _check_same_data(pin: Pin, dataset: Dataset) -> None:
    if dataset.version < pin.version or open_dataset(dataset.url, pin.version).manifest.identity != pin.digest:
        raise UsageError(f"this run trains on version {pin.version} of {pin.url}; use another --out for a new run")

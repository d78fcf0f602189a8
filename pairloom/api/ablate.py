"""`ablate`, for Python and the command line alike."""

from collections.abc import Mapping, Sequence
from typing import Any

from pairloom.api.train import given_settings, ready_datasets, with_batch_that_fits
from pairloom.curation.core.config import resolve
from pairloom.curation.core.errors import UsageError
from pairloom.curation.core.locations import Location
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.reader import as_source, open_dataset
from pairloom.curation.selection.settings import POLICIES
from pairloom.curation.selection.shares import usable_count
from pairloom.curation.sources import reading
from pairloom.trainer.config.recipes import DEFAULT_RECIPE, recipe_settings
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.export.pinning import with_pinned_models
from pairloom.trainer.loop.preflight import check_phases

_STEPS, _MOST_HELD_OUT, _LEAST_HELD_OUT = 500, 1000, 20


def ablate(
    dataset: Location,
    out: Location = "ablation",
    *,
    policies: Sequence[str] = POLICIES,
    seeds: int = 3,
    validation: Location | None = None,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    config: Location | None = None,
) -> dict[str, Any]:
    """Compares selection policies with uniform batches in short runs, and writes a page that says which to use.

    The runs are scored on the source `validation`, or else on samples that they leave out.
    """
    if seeds < 2:
        raise UsageError(f"seeds={seeds}: an interval needs at least 2")
    given = given_settings(config, settings)
    shared = resolve(TrainSettings, recipe_settings(recipe or DEFAULT_RECIPE), {"steps": _STEPS}, given, {"workers": 1})
    opened = open_dataset(dataset)
    if validation:
        reading.locate([as_source(validation)])
    elif not shared.selection.held_out:
        shared = shared.changed({"selection.held_out": _held_out(usable_count([opened], shared.selection))})
    if "batch_size" not in given:
        shared = with_batch_that_fits(shared, [opened])
    shared = with_pinned_models(shared)
    by_policy = {policy: shared.changed({"selection.policy": policy}) for policy in ("uniform", *policies)}
    for own in by_policy.values():
        check_phases(own)
    for own in by_policy.values():
        [opened] = ready_datasets([opened], own)

    from pairloom.trainer.reports.ablation.page import render_page
    from pairloom.trainer.reports.ablation.series import compare_policies
    from pairloom.trainer.reports.ablation.trials import Trials

    store = Store(out)
    trials = Trials(opened, store, as_source(validation) if validation else None)
    ablation = compare_policies(trials, by_policy, seeds) | {"page": store.url("ablation.html")}
    store.write_json("ablation.json", ablation)
    store.write("ablation.html", render_page(ablation).encode())
    return ablation


def _held_out(samples: int) -> int:
    if (count := min(_MOST_HELD_OUT, samples // 6)) < _LEAST_HELD_OUT:
        raise UsageError("the dataset is too small to score on a part of it; name a source with --validation")
    return count

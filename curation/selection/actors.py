"""The scorers as Ray actors, and the actor that keeps them a bounded number of steps ahead.

This module loads no model library: the coordinator needs none, and a trainer starts the scorers before loading any.
A reference in a list reaches an actor as it is, and not as the value that it stands for.
"""

import asyncio
import gc
import warnings
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pairloom.curation.core.imports import import_for_good
from pairloom.curation.selection.settings import SelectionSettings

if TYPE_CHECKING:
    from pairloom.curation.selection.plan import ScoringJob, ScoringPlan
    from pairloom.curation.selection.scorer import Choice, Delivery, Scored, Scorer

# A lost scorer is started again and repeats its call; only one that keeps dying fails the run.
_RETRIES = 5


class Selection:
    """The actors of a run. They serve one job after another, and end with the process that made them."""

    def __init__(self, count: int, resources: dict[str, float]) -> None:
        scorer = ray.remote(
            num_cpus=resources["CPU"],
            num_gpus=resources.get("GPU", 0),
            resources={name: amount for name, amount in resources.items() if name not in ("CPU", "GPU")},
            # Out of the trainers' placement group.
            scheduling_strategy="DEFAULT",
            max_restarts=-1,
            max_task_retries=_RETRIES,
        )(ScorerActor)
        self._scorers = [scorer.remote(index, int(resources["CPU"])) for index in range(count)]
        # Beside the caller, so that losing any other node loses nothing but a scorer.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._coordinator = ray.remote(num_cpus=0, scheduling_strategy=here)(Coordinator).remote(self._scorers)

    def begin(self, job: "ScoringJob") -> Any:
        """Returns the coordinator. Every rank must have had the last batch of the job before."""
        # Stored again, so that it does not go with a scorer's node.
        plan = ray.put(ray.get(self._scorers[0].plan.remote(job)))
        ray.get(self._coordinator.begin.remote([plan], job.settings, job.ranks))
        return self._coordinator


class ScorerActor:
    """Every call names its plan, so a replacement needs nothing else."""

    def __init__(self, index: int, threads: int) -> None:
        import_for_good("pairloom.curation.selection.scorer")
        import pyarrow
        import torch

        # Arrow imports pandas for its first array, which is best done while the trainer is still starting.
        pyarrow.array([])
        torch.set_num_threads(threads)
        # Arrays from Ray's object store are read-only, and are only read.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        self._index = index
        self._by_plan: dict[Any, Scorer] = {}

    def plan(self, job: "ScoringJob") -> "ScoringPlan":
        from pairloom.curation.selection.plan import plan_scoring

        self._by_plan.clear()
        return plan_scoring(job)

    def score(self, boxed_plan: list[Any], step: int, weights: bytes | None) -> "Scored":
        return self._scorer(*boxed_plan).score(step, weights)

    def choose(self, boxed_plan: list[Any], step: int, *slices: "Scored") -> "Choice":
        return self._scorer(*boxed_plan).choose(step, *slices)

    def deliver(self, boxed_plan: list[Any], step: int, choice: "Choice", rank: int) -> "Delivery":
        return self._scorer(*boxed_plan).deliver(step, choice, rank)

    def _scorer(self, plan: Any) -> "Scorer":
        if plan not in self._by_plan:
            from pairloom.curation.selection.scorer import Scorer

            self._by_plan.clear()
            # The scorer before is held by its own caches, and with it its models.
            gc.collect()
            self._by_plan[plan] = Scorer(ray.get(plan), self._index)
        return self._by_plan[plan]


class Coordinator:
    """Handles references only. Embeddings go from scorer to scorer, and JPEGs from scorer to rank."""

    def __init__(self, scorers: list[Any]) -> None:
        self._scorers = scorers

    async def begin(self, boxed_plan: list[Any], settings: SelectionSettings, ranks: int) -> None:
        self._plan, self._settings, self._ranks = boxed_plan, settings, ranks
        self._weights: dict[int, asyncio.Future[Any]] = defaultdict(asyncio.Future)
        self._waiting: dict[int, dict[int, list[Any]]] = {}

    async def take_weights(self, step: int, boxed: list[Any]) -> None:
        self._weights[step].set_result(boxed[0])
        for old in [version for version in self._weights if version < self._settings.weights_step(step + 1)]:
            del self._weights[old]

    async def deliveries(self, step: int, rank: int) -> list[Any]:
        """Starts the step's scoring as soon as its weights exist. Each rank asks once."""
        weights = await self._weights[self._settings.weights_step(step)] if self._settings.uses_student else None
        if step not in self._waiting:
            plan, scorers = self._plan, self._scorers
            scored = [scorer.score.remote(plan, step, weights) for scorer in scorers]
            choice = scorers[step % len(scorers)].choose.remote(plan, step, *scored)
            self._waiting[step] = {
                to: [scorer.deliver.remote(plan, step, choice, to) for scorer in scorers] for to in range(self._ranks)
            }
        references = self._waiting[step].pop(rank)
        if not self._waiting[step]:
            del self._waiting[step]
        return references

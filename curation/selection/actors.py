"""The scorers as Ray actors, and the actor that keeps them a bounded number of steps ahead.

This module loads no model library: the coordinator needs none, and a trainer starts the scorers before loading any.
A reference in a list reaches an actor as it is, and not as the value that it stands for.
"""

import asyncio
import gc
import threading
import warnings
from collections import defaultdict
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pairloom.curation.core.imports import import_for_good
from pairloom.curation.selection.choice import Choice, Chosen, by_lanes
from pairloom.curation.selection.settings import SelectionSettings

if TYPE_CHECKING:
    from pairloom.curation.selection.plan import ScoringJob, ScoringPlan
    from pairloom.curation.selection.scorer import Scored, Scorer

# A lost scorer is started again and repeats its call; only one that keeps dying fails the run.
_RETRIES = 5


class Scoring(NamedTuple):
    """What a rank needs to reach the actors for one job. Without scorers there is only the plan."""

    boxed_plan: list[Any]
    coordinator: Any
    scorers: list[Any]

    def handed_over(self, plan: "ScoringPlan", step: int, picks: np.ndarray) -> list[Chosen]:
        holders = by_lanes(picks, plan.lanes_per_scorer)
        return ray.get([self.scorers[index].hand_over.remote(self.boxed_plan, step, its) for index, its in holders])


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
            # Ray's head would keep a record of each of the last 100,000 calls.
            enable_task_events=False,
            # What a rank waits for now does not queue behind the scoring of later steps.
            concurrency_groups={"choosing": 1, "handing_over": 1},
        )(ScorerActor)
        self._scorers = [scorer.remote(index, int(resources["CPU"])) for index in range(count)]
        # Beside the caller, so that losing any other node loses nothing but a scorer.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        coordinator = ray.remote(num_cpus=0, scheduling_strategy=here, enable_task_events=False)(Coordinator)
        self._coordinator: Any = coordinator.remote(self._scorers) if count else None

    def begin(self, job: "ScoringJob") -> Scoring:
        """Every rank must have had the last batch of the job before."""
        if not job.settings.needs_scorers:
            from pairloom.curation.selection.plan import plan_scoring

            return Scoring([ray.put(plan_scoring(job))], None, [])
        # Stored again, so that it does not go with a scorer's node.
        plan = ray.put(ray.get(self._scorers[0].plan.remote(job)))
        ray.get(self._coordinator.begin.remote([plan], job.settings, job.ranks))
        return Scoring([plan], self._coordinator, self._scorers)


class ScorerActor:
    """Every call names its plan, so a replacement needs nothing else."""

    def __init__(self, index: int, cores: int) -> None:
        import_for_good("pairloom.curation.selection.scorer")
        import pyarrow

        # Arrow imports pandas for its first array, which is best done while the trainer is still starting.
        pyarrow.array([])
        # Arrays from Ray's object store are read-only, and are only read.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        self._index, self._cores, self._lock = index, cores, threading.Lock()
        self._by_plan: dict[Any, Scorer] = {}

    def plan(self, job: "ScoringJob") -> "ScoringPlan":
        from pairloom.curation.selection.plan import plan_scoring

        self._use_cores()
        self._forget()
        return plan_scoring(job)

    def score(self, boxed_plan: list[Any], step: int, weights: Any) -> "Scored":
        scorer = self._scorer(*boxed_plan)
        return scorer.score(step, scorer.student(step, weights))

    @ray.method(concurrency_group="choosing")
    def choose(self, boxed_plan: list[Any], step: int, *slices: "Scored") -> Choice:
        return self._scorer(*boxed_plan).choose(step, slices)

    @ray.method(concurrency_group="handing_over")
    def hand_over(self, boxed_plan: list[Any], step: int, picks: np.ndarray) -> Chosen:
        return self._scorer(*boxed_plan).hand_over(step, picks)

    def _scorer(self, plan: Any) -> "Scorer":
        from pairloom.curation.selection.scorer import Scorer

        self._use_cores()
        with self._lock:
            if plan not in self._by_plan:
                self._forget()
                self._by_plan[plan] = Scorer(ray.get(plan), self._index, cores=self._cores)
            return self._by_plan[plan]

    def _use_cores(self) -> None:
        """Each thread has a number of its own."""
        import torch

        torch.set_num_threads(self._cores)

    def _forget(self) -> None:
        while self._by_plan:
            self._by_plan.popitem()[1].close()
        # The scorer before is held by its own caches, and with it its models.
        gc.collect()


class Coordinator:
    """Makes one call for each scorer and step. Embeddings go from scorer to scorer, and JPEGs from scorer to rank."""

    def __init__(self, scorers: list[Any]) -> None:
        self._scorers = scorers

    async def begin(self, boxed_plan: list[Any], settings: SelectionSettings, ranks: int) -> None:
        self._plan, self._settings, self._ranks = boxed_plan, settings, ranks
        self._weights: dict[int, asyncio.Future[Any]] = defaultdict(asyncio.Future)
        self._choices: dict[int, tuple[asyncio.Future[Choice], set[int]]] = {}

    async def take_weights(self, step: int, boxed: list[Any]) -> None:
        self._weights[step].set_result(boxed[0])
        for old in [version for version in self._weights if version < self._settings.weights_step(step + 1)]:
            del self._weights[old]

    async def choice(self, step: int, rank: int) -> Choice:
        """The rank's part. Starts the step's scoring as soon as its weights exist. Each rank asks once."""
        weights = await self._weights[self._settings.weights_step(step)] if self._settings.uses_student else None
        if step not in self._choices:
            scored = [scorer.score.remote(self._plan, step, weights) for scorer in self._scorers]
            choice = self._scorers[step % len(scored)].choose.remote(self._plan, step, *scored)
            self._choices[step] = asyncio.wrap_future(choice.future()), set()
        whole, served = self._choices[step]
        served.add(rank)
        if len(served) == self._ranks:
            del self._choices[step]
        return (await whole).of_rank(rank, self._ranks)

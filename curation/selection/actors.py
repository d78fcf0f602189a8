"""The scorers as Ray actors, and the actor that keeps them a bounded number of steps ahead."""

import asyncio
from collections import defaultdict
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

# A lost scorer is started again and repeats its call; only one that keeps dying fails the run.
_RETRIES = 5


def start_selection(plan: Any, resources: dict[str, float]) -> Any:
    """Takes a ScoringPlan. The actors end with the process that calls this."""
    # Imported here, so that the dispatcher's process starts without torch.
    from pairloom.curation.selection.scorer import Scorer

    # DEFAULT keeps them out of the trainers' placement group.
    options = {"scheduling_strategy": "DEFAULT", "max_restarts": -1, "max_task_retries": _RETRIES}
    custom = {name: amount for name, amount in resources.items() if name not in ("CPU", "GPU")}
    actor = ray.remote(num_cpus=resources["CPU"], num_gpus=resources.get("GPU", 0), resources=custom, **options)(Scorer)
    stored_plan = ray.put(plan)
    scorers = [actor.remote(stored_plan, share.index) for share in plan.shares]
    # Beside the caller, so that losing any other node loses nothing but a scorer.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    dispatcher = ray.remote(num_cpus=0, scheduling_strategy=here)(Dispatcher)
    return dispatcher.remote(scorers, [stored_plan], plan.job.settings, plan.job.ranks)


class Dispatcher:
    """Handles references only. Embeddings go from scorer to scorer, and JPEGs from scorer to rank."""

    def __init__(self, scorers: list[Any], boxed_plan: list[Any], settings: Any, ranks: int) -> None:
        # A scorer can be started again only while someone holds its arguments.
        self._boxed_plan = boxed_plan
        self._scorers, self._settings, self._ranks = scorers, settings, ranks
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
            scored = [scorer.score.remote(step, weights) for scorer in self._scorers]
            choice = self._scorers[step % len(self._scorers)].choose.remote(step, *scored)
            self._waiting[step] = {
                to: [scorer.deliver.remote(step, choice, to) for scorer in self._scorers] for to in range(self._ranks)
            }
        references = self._waiting[step].pop(rank)
        if not self._waiting[step]:
            del self._waiting[step]
        return references

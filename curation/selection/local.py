"""All the scorers of a job in one process, taking turns."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pairloom.curation.selection.choice import Choice, Delivery, by_lanes
from pairloom.curation.selection.plan import ScoringPlan
from pairloom.curation.selection.receiver import Receiver
from pairloom.curation.selection.scorer import Scorer


class LocalScorers:
    def __init__(self, plan: ScoringPlan, receiver: Receiver) -> None:
        self._plan, self._receiver = plan, receiver
        self._scorers = [Scorer(plan, index) for index in range(plan.job.settings.actors)]

    def close(self) -> None:
        for scorer in self._scorers:
            scorer.close()

    def request(self, step: int, weights: Any = None) -> Callable[[], Delivery]:
        """Chooses now. The function that it returns gets the receiver's images."""
        scored = [scorer.score(step, scorer.student(step, weights)) for scorer in self._scorers]
        own = self._scorers[0].choose(step, scored).of_rank(self._receiver.rank, self._plan.job.ranks)
        return partial(self._delivery, step, own)

    def _delivery(self, step: int, own: Choice) -> Delivery:
        holders = by_lanes(own.picks, self._plan.lanes_per_scorer) if self._plan.job.settings.reads_pixels else ()
        return self._receiver.delivery(step, own, [self._scorers[index].hand_over(step, its) for index, its in holders])

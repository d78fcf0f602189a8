"""Gathers sections of a job into one pipeline, so that a section can take its tasks from any that came before."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.stage import Memo, Stage

type Later[ValueT] = Callable[[], ValueT]
"""May be called by a later section's tasks function, and by the driver once the chain has run."""


class Chain:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._tasks: list[Any] = []
        self._stages: list[Stage] = []
        self._results: Memo | None = None

    def add(self, tasks: Later[Iterable[Any]], *stages: Stage) -> Later[list[Any]]:
        """Gives the results of the last stage, as JSON. `tasks` is called once all earlier sections have ended."""
        first, *others = stages
        if self._results:
            first = replace(first, plan=partial(_next_tasks, self._results, tasks, first.plan))
        else:
            self._tasks = list(tasks())
            if not (self._tasks or any(stage.plan for stage in stages)):
                return list
        self._stages += [first, *others]
        self._results = self.engine.memo()
        return self._results.read

    def run(self) -> None:
        """Runs what has been added since the last time."""
        if results := self._results:
            tasks, stages = self.taken()
            results.write(self.engine.chain(tasks, *stages))

    def taken(self) -> tuple[list[Any], list[Stage]]:
        """Hands over what has been added, for another pipeline to begin with. The last section's results go there."""
        taken = self._tasks, self._stages
        self._tasks, self._stages, self._results = [], [], None
        return taken


def _next_tasks(
    memo: Memo, tasks: Later[Iterable[Any]], plan: Callable[[list[Any]], Iterable[Any]] | None, results: Sequence[Any]
) -> Iterable[Any]:
    memo.write(results)
    return plan(list(tasks())) if plan else tasks()

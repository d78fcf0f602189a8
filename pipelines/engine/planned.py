"""Stages that choose their tasks by what the stages before them have found, all within one pipeline."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic import BaseModel

from pairloom.curation.core.store import Store
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.stage import Stage


@dataclass(frozen=True)
class PlannedStage[StateT: BaseModel]:
    """Both functions run on one worker and may change the state, which holds paths and counts but no rows."""

    stage: Stage
    tasks: Callable[[StateT], Iterable[Any]]
    record: Callable[[StateT, list[Any]], None]
    """Takes the stage's results, perhaps as JSON has made them."""


def run_planned[StateT: BaseModel](
    engine: Engine,
    state: StateT,
    stages: Sequence[PlannedStage[StateT]],
    *,
    tasks: Sequence[Any] = (),
    before: Sequence[Stage] = (),
    record: Callable[[StateT, list[Any]], None] = lambda *_: None,
) -> StateT:
    """Gives the last state. `tasks` go through the stages `before`, and `record` takes what comes out."""
    store, kind, name, chained = engine.store, type(state), engine.scratch_name(), list(before)
    store.write_note(name, state.model_dump_json())
    for planned in stages:
        following = engine.scratch_name()
        chained.append(replace(planned.stage, plan=partial(_plan, store, kind, name, following, record, planned.tasks)))
        name, record = following, planned.record
    results = engine.chain(tasks, *chained) if chained else list(tasks)
    state = kind.model_validate_json(store.read(name))
    record(state, results)
    return state


def _plan[StateT: BaseModel](
    store: Store,
    kind: type[StateT],
    name: str,
    following: str,
    record: Callable[[StateT, list[Any]], None],
    tasks_of: Callable[[StateT], Iterable[Any]],
    results: list[Any],
) -> list[Any]:
    state = kind.model_validate_json(store.read(name))
    record(state, results)
    tasks = list(tasks_of(state))
    # Under a new name, so that a plan which is repeated starts from the same state.
    store.write_note(following, state.model_dump_json())
    return tasks

"""One titled part of a pipeline."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import Any

from pairloom.curation.core.store import Store


@dataclass(frozen=True, kw_only=True)
class Hints:
    """What a stage's workers need, for runners that start machines to suit."""

    memory_gb: int | None = None
    accelerator: bool = False
    """Whether it can use one. Each runner has its own names for them, so the option `model_accelerator` says which."""


@dataclass(frozen=True)
class Stage:
    """A line of steps with a shuffle between each two. Any call may be repeated after a crash.

    The first step takes a task. Each later one takes a key and its tables by tag, with rows in no fixed order. The last
    returns a small result; the others yield Blocks. Each result is a task of the next stage, with no shuffle between.
    """

    title: str
    steps: Sequence[Callable[..., Any]]
    _: KW_ONLY
    total: int
    """An estimate will do. It sizes the progress bar and the shuffles."""
    unit: str = "pairs"
    hints: Hints | None = None
    plan: Callable[[list[Any]], Iterable[Any]] | None = None
    """Waits for all results of the stage before, and turns them into this stage's tasks.

    It runs on one worker, also if there are none, and gets them in key order.
    """
    planned_tasks: int | None = None
    """About how many the plan will give, if `total` is no guide to that."""


@dataclass(frozen=True)
class Memo:
    """A JSON value that a stage's `plan` leaves for later steps, later plans and the driver."""

    store: Store
    name: str

    def write(self, value: Any) -> None:
        """Once, or again with the same value: a process keeps what it has read."""
        self.store.write_note(self.name, json.dumps(value))

    def read(self) -> Any:
        return _read(self)


@lru_cache(maxsize=16)
def _read(memo: Memo) -> Any:
    return json.loads(memo.store.read(memo.name))

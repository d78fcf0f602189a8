"""The worker's side of a pipeline: one call of one step, on the parcels of one key."""

import json
import pickle
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any

import cloudpickle
import pyarrow as pa

from pairloom.curation.core import credentials, roots, tally
from pairloom.curation.core.errors import PairloomError
from pairloom.pipelines.engine import routing
from pairloom.pipelines.engine.failures import marked
from pairloom.pipelines.engine.parcels import (
    WHOLE_WEIGHT,
    Element,
    Parcel,
    Payload,
    addressed,
    packed,
    task_key,
    unpacked,
    weight_of,
)
from pairloom.pipelines.engine.spool import Spool
from pairloom.pipelines.engine.stage import Stage
from pairloom.pipelines.engine.steps import Block

_GATHERED = "all"


class Cargo(Enum):
    """What passes between two steps."""

    BLOCKS = auto()
    TASK = auto()
    """One result, for the next stage's first step. It is the only cargo that needs no shuffle."""
    RESULTS = auto()
    """All of a stage's results, for a plan."""
    TASKS = auto()
    """A plan's, or the driver's."""
    JSON = auto()
    """For the driver."""


@dataclass(frozen=True, kw_only=True)
class Step:
    name: str
    number: int
    stage: int
    pickled: bytes | None = field(repr=False)
    """The stage's function. A relay has none."""
    takes: Cargo
    gives: Cargo
    to_relays: bool = False
    spool: Spool | None = None
    limit: roots.Roots | None = field(default_factory=roots.current)
    """A cluster's workers do not inherit the driver's environment."""

    @property
    def last(self) -> bool:
        return self.gives is Cargo.JSON

    def __call__(self, key: str, parcels: Sequence[Parcel], whole_urls: Mapping[str, str]) -> list[Element]:
        """The last step gives one element, whose content is its result as JSON, or empty if the key had no rows."""
        with roots.applied(self.limit), credentials.applied(whole_urls), marking_failures():
            if self.pickled is None and key.startswith(routing.DIRECT):
                return [(key.removeprefix(routing.DIRECT), parcel) for parcel in parcels]
            if not self.has_work(parcels):
                return self.passed_on(key, parcels)
            sent: dict[str, list[Payload]] = {}
            for to, content in self._outputs(key, parcels):
                sent.setdefault(to, []).append(content)
            return addressed(self.number, key, parcels, sent)

    def has_work(self, parcels: Sequence[Parcel]) -> bool:
        return self.takes is Cargo.RESULTS or any(parcel[1] for parcel in parcels)

    def passed_on(self, key: str, parcels: Sequence[Parcel]) -> list[Element]:
        """For empty parcels, which carry only their check numbers."""
        sent = {_GATHERED: [Payload(key, b"", 0)]} if self.gives is Cargo.RESULTS else {}
        return addressed(self.number, key, parcels, sent)

    @cached_property
    def _function(self) -> Callable[..., Any]:
        assert self.pickled
        return pickle.loads(self.pickled)

    def _outputs(self, key: str, parcels: Sequence[Parcel]) -> Iterator[tuple[str, Payload]]:
        if self.pickled is None:
            result: Any = routing.from_relay(self._received(parcels))
        elif self.takes is Cargo.BLOCKS:
            result = self._function(key, _by_tag(self._received(parcels)))
        elif self.takes is Cargo.RESULTS:
            result = self._function([pickle.loads(content) for _, content, *_ in sorted(parcels) if content])
        else:
            result = self._function(pickle.loads(parcels[0][1]))
        match self.gives:
            case Cargo.BLOCKS:
                yield from self._packed(result, key, parcels)
            case Cargo.TASK:
                yield key, Payload("task", pickle.dumps(result), 0)
            case Cargo.RESULTS:
                yield _GATHERED, Payload(key, pickle.dumps(result), 0)
            case Cargo.TASKS:
                yield from ((task_key(at), Payload("task", pickle.dumps(task), 0)) for at, task in enumerate(result))
            case Cargo.JSON:
                yield key, Payload("result", json.dumps(result).encode(), 0)

    def _packed(self, blocks: Iterable[Block], key: str, parcels: Sequence[Parcel]) -> Iterator[tuple[str, Payload]]:
        if self.to_relays:
            blocks = routing.to_relays(blocks, key, WHOLE_WEIGHT // max(1, weight_of(parcels)))
        for block in blocks:
            tally.add(bytes_shuffled=block.table.nbytes)
            for content, rows in packed(block.table):
                yield block.key, Payload(block.tag, self.spool.put(content) if self.spool else content, rows)

    def _received(self, parcels: Sequence[Parcel]) -> Iterator[tuple[str, pa.Table]]:
        for tag, content, *_ in parcels:
            if content:
                yield tag, unpacked(self.spool.get(content) if self.spool else content)


def steps_of(stages: Sequence[Stage], tasks: int, workers: int, spool: Spool | None) -> list[Step]:
    """If the first stage has a plan, the driver's one task is the list that it takes."""
    steps: list[Step] = []

    def add(name: str, stage: int, function: Any, gives: Cargo, to_relays: bool = False) -> None:
        steps.append(
            Step(
                name=name,
                number=len(steps),
                stage=stage,
                pickled=cloudpickle.dumps(function) if function else None,
                takes=steps[-1].gives if steps else Cargo.TASKS,
                gives=gives,
                to_relays=to_relays,
                spool=spool,
            )
        )

    for number, stage in enumerate(stages):
        if stage.plan:
            add("plan", number, stage.plan, Cargo.TASKS)
            tasks = stage.planned_tasks or routing.bucket_count(stage.total, workers)
        relayed = routing.needs_relays(tasks, stage.total, workers)
        for function in stage.steps[:-1]:
            add(_name_of(function), number, function, Cargo.BLOCKS, relayed)
            if relayed:
                add("relay", number, None, Cargo.BLOCKS)
        gives = Cargo.JSON if number + 1 == len(stages) else Cargo.RESULTS if stages[number + 1].plan else Cargo.TASK
        add(_name_of(stage.steps[-1]), number, stage.steps[-1], gives)
    return steps


@contextmanager
def marking_failures() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # A worker's log would show the cause as it is.
        if credentials.masked(trace := traceback.format_exc()) != trace:
            raise marked(error) from None
        if isinstance(error, PairloomError | OSError):
            raise marked(error) from error
        raise


def _name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__).strip("_<>").replace("_", " ")


def _by_tag(tables: Iterable[tuple[str, pa.Table]]) -> dict[str, pa.Table]:
    pieces: dict[str, list[pa.Table]] = {}
    for tag, table in tables:
        pieces.setdefault(tag, []).append(table)
    return {tag: pa.concat_tables(tables).combine_chunks() for tag, tables in pieces.items()}

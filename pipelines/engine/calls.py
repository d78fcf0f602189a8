"""The worker's side of a pipeline: one call of one step, on the parcels of one key."""

import json
import pickle
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import cloudpickle
import pyarrow as pa

from pairloom.curation.core import credentials, roots
from pairloom.curation.core.errors import PairloomError
from pairloom.pipelines.engine import routing
from pairloom.pipelines.engine.failures import marked
from pairloom.pipelines.engine.parcels import (
    WHOLE_WEIGHT,
    Content,
    Element,
    Parcel,
    addressed,
    packed,
    unpacked,
    weight_of,
)
from pairloom.pipelines.engine.spool import Spool
from pairloom.pipelines.engine.steps import Block


@dataclass(frozen=True, kw_only=True)
class Step:
    name: str
    number: int
    pickled: bytes | None = field(repr=False)
    """The stage's function. A relay has none."""
    last: bool = False
    to_relays: bool = False
    spool: Spool | None = None
    limit: roots.Roots | None = field(default_factory=roots.current)
    """A cluster's workers do not inherit the driver's environment."""

    def __call__(self, key: str, parcels: Sequence[Parcel], whole_urls: Mapping[str, str]) -> list[Element]:
        """The last step gives one element, whose content is its result as JSON, or empty if the key had no rows."""
        with roots.applied(self.limit), credentials.applied(whole_urls), marking_failures():
            if self.pickled is None and key.startswith(routing.DIRECT):
                return [(key.removeprefix(routing.DIRECT), parcel) for parcel in parcels]
            sent: dict[str, list[Content]] = {}
            if any(parcel[1] for parcel in parcels):
                for to, content in self._outputs(key, parcels):
                    sent.setdefault(to, []).append(content)
            return addressed(self.number, key, parcels, sent)

    @cached_property
    def _function(self) -> Callable[..., Any]:
        assert self.pickled
        return pickle.loads(self.pickled)

    def _outputs(self, key: str, parcels: Sequence[Parcel]) -> Iterator[tuple[str, Content]]:
        if self.pickled is None:
            result: Any = routing.from_relay(self._received(parcels))
        elif self.number == 0:
            result = self._function(pickle.loads(parcels[0][1]))
        else:
            result = self._function(key, _by_tag(self._received(parcels)))
        if self.last:
            yield key, Content("result", json.dumps(result).encode(), 0)
            return
        blocks: Iterable[Block] = result
        if self.to_relays:
            blocks = routing.to_relays(blocks, key, WHOLE_WEIGHT // max(1, weight_of(parcels)))
        for block in blocks:
            for content, rows in packed(block.table):
                yield block.key, Content(block.tag, self.spool.put(content) if self.spool else content, rows)

    def _received(self, parcels: Sequence[Parcel]) -> Iterator[tuple[str, pa.Table]]:
        for tag, content, *_ in parcels:
            if content:
                yield tag, unpacked(self.spool.get(content) if self.spool else content)


def steps_of(functions: Sequence[Callable[..., Any]], relayed: bool, spool: Spool | None) -> list[Step]:
    steps: list[Step] = []
    for count, function in enumerate(functions, 1):
        last, name = count == len(functions), _name_of(function)
        to_relays, pickled = relayed and not last, cloudpickle.dumps(function)
        steps.append(Step(name=name, number=len(steps), pickled=pickled, last=last, to_relays=to_relays, spool=spool))
        if to_relays:
            steps.append(Step(name="relay", number=len(steps), pickled=None, spool=spool))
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

"""A lane is one slice of every super-batch, with a stream of its own. Ranks and scorers open the lanes they need."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pairloom.curation.core.tables import with_columns
from pairloom.curation.selection.blend import Blend
from pairloom.curation.selection.choice import OFFERED, PICK, SCORES, Chosen, by_lanes, in_one, summed
from pairloom.curation.selection.embedded import Embedded
from pairloom.curation.selection.mixture import best_within_quotas
from pairloom.curation.selection.plan import ScoringPlan
from pairloom.curation.selection.samples import Offer
from pairloom.curation.selection.stream import Stream

_READING_THREADS, _IDLE_STEPS = 8, 64
Embed = Callable[[pa.Table, list[bytes]], Embedded]


class Shortlist(NamedTuple):
    """A lane's slice of the super-batch."""

    picks: np.ndarray
    offer: Offer
    offered: pa.Table


class Lanes:
    """Holds nothing but caches, so a replacement gives the same answers."""

    def __init__(self, plan: ScoringPlan, with_embeddings: bool) -> None:
        self._plan, self._with_embeddings = plan, with_embeddings
        self._threads = ThreadPoolExecutor(_READING_THREADS, "pairloom-reader")
        self._streams: dict[int, tuple[Blend, int]] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._streams = {}

    def shortlist(self, step: int, lane: int, live_reference: Embed | None = None) -> Shortlist:
        """Spares the student the pairs that the screen rules out, and those that the mixture has no room for."""
        stream, screen, mixture = self._stream(step, lane), self._plan.screen, self._plan.mixture
        pairs, reference = stream.offer(step)
        picks = np.zeros(len(pairs), PICK)
        picks["lane"], picks["row"], picks["student_loss"] = lane, np.arange(len(pairs)), np.nan
        picks["live_score"] = np.nan
        if live_reference:
            reference = live_reference(pairs, stream.jpegs(step, picks["row"]))
            picks["live_score"] = reference.cosines()
        fits, cut = (screen.fits(reference), screen.cut) if screen and reference else (np.zeros(len(pairs)), 0)
        picks["score"] = fits
        groups, rng = mixture.cells(pairs), np.random.default_rng([self._plan.job.seed, 4, lane, step])
        quotas, order = mixture.quotas(groups, self._plan.candidates[lane], rng), rng.permutation(len(pairs))
        # All that pass are equal, so chance decides among them. If too few do, the least doubtful stand in.
        rows = np.sort(order[best_within_quotas(np.minimum(fits, cut)[order], groups[order], quotas)])
        counts = [np.ones(len(pairs), np.int64), (fits < cut).astype(np.int64)]
        offered = summed(pa.table([pairs["lang"], pairs["source"], *counts], OFFERED), "lang", "source")
        return Shortlist(picks[rows], Offer(pairs, reference).rows(rows), offered)

    def jpegs(self, step: int, picks: np.ndarray) -> list[bytes]:
        return [jpeg for lane, its in by_lanes(picks) for jpeg in self._stream(step, lane).jpegs(step, its["row"])]

    def take(self, step: int, picks: np.ndarray) -> Chosen:
        return in_one([self._take(step, lane, its) for lane, its in by_lanes(picks)])

    def _take(self, step: int, lane: int, picks: np.ndarray) -> Chosen:
        jpegs = self.jpegs(step, picks)
        pairs = self._stream(step, lane).offer(step).pairs.drop_columns(["shard", "offset", "length"])
        scores = {name: pa.array(picks[name], mask=np.isnan(picks[name])) for name in SCORES}
        return Chosen(with_columns(pairs.take(picks["row"].copy()), **scores), jpegs)

    def _stream(self, step: int, lane: int) -> Blend:
        job, supplies = self._plan.job, self._plan.supplies
        with self._lock:
            if lane in self._streams:
                stream, _ = self._streams[lane]
            else:
                options: dict[str, Any] = {"last_step": job.steps, "with_embeddings": self._with_embeddings}
                streams = [
                    Stream(supply, lane, job.settings, self._threads, seed=[job.seed, 0, number], **options)
                    for number, supply in enumerate(supplies)
                ]
                stream = Blend(streams, [supply.rows[lane] for supply in supplies])
            # Which lanes fill a rank's rows drifts with the choice, and one that is left would keep its window.
            recent = {other: kept for other, kept in self._streams.items() if kept[1] > step - _IDLE_STEPS}
            self._streams = recent | {lane: (stream, step)}
        return stream

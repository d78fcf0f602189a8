"""The ranks of a user's own loop as each other's scorers.

They exchange on the caller's thread, so every rank stops at the same call when the loop is left early.
"""

import pickle
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from pairloom.curation.selection.choice import Chosen, by_lanes, in_one
from pairloom.curation.selection.decoders import Decoders
from pairloom.curation.selection.plan import ScoringPlan
from pairloom.curation.selection.scorer import Scorer, ScoringModel


class Peers:
    def __init__(self, plan: ScoringPlan, rank: int, decoders: Decoders) -> None:
        self._plan, self._rank, self._ranks = plan, rank, plan.job.ranks
        self._scorer = Scorer(plan, rank, decoders=decoders)
        self._group: Any = dist.new_group(backend="gloo") if self._ranks > 1 else None

    def close(self) -> None:
        self._scorer.close()
        if self._group and dist.is_initialized():
            dist.destroy_process_group(self._group)

    def chosen(self, step: int, student: ScoringModel | None) -> Chosen:
        """This rank's rows."""
        chooser = step % self._ranks
        slices = self._exchanged({chooser: self._scorer.score(step, student)})
        orders: dict[int, dict[int, np.ndarray]] = {}
        if self._rank == chooser:
            for rank, picks in enumerate(np.split(self._scorer.choose(step, slices).picks, self._ranks)):
                for holder, its in by_lanes(picks, self._plan.lanes_per_scorer):
                    orders.setdefault(holder, {})[rank] = its
        asked = (order for message in self._exchanged(orders) for order in message.items())
        return in_one(self._exchanged({rank: self._scorer.hand_over(step, picks) for rank, picks in asked}))

    def _exchanged(self, messages: dict[int, Any]) -> list[Any]:
        """Sends each to its rank, and returns those for this one in the order of their senders."""
        received = {self._rank: messages.pop(self._rank)} if self._rank in messages else {}
        if self._group:
            contents = [pickle.dumps(messages[rank]) if rank in messages else b"" for rank in range(self._ranks)]
            sizes, coming = torch.tensor(list(map(len, contents))), torch.empty(self._ranks, dtype=torch.int64)
            dist.all_to_all_single(coming, sizes, group=self._group)
            sent = torch.from_numpy(np.frombuffer(bytearray().join(contents), np.uint8))
            arrived = torch.empty(int(coming.sum()), dtype=torch.uint8)
            dist.all_to_all_single(arrived, sent, coming.tolist(), sizes.tolist(), group=self._group)
            pieces = enumerate(arrived.split(coming.tolist()))
            received |= {rank: pickle.loads(piece.numpy().data) for rank, piece in pieces if len(piece)}
        return [received[rank] for rank in sorted(received)]

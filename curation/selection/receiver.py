"""How one rank comes by its rows of each batch."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pairloom.curation.selection.choice import OFFERED, Choice, Chosen, Delivery, in_one
from pairloom.curation.selection.lanes import Lanes
from pairloom.curation.selection.plan import ScoringPlan


class Receiver:
    def __init__(self, plan: ScoringPlan, rank: int) -> None:
        job, size = plan.job, plan.job.batch_size // plan.job.ranks
        self.rank, self._lanes = rank, Lanes(plan, with_embeddings=not job.settings.needs_scorers)
        self._rows, self._starts = range(rank * size, (rank + 1) * size), np.cumsum([0, *plan.candidates]).tolist()
        self._supplies = plan.supplies

    def close(self) -> None:
        self._lanes.close()

    def unaided(self, step: int) -> Delivery:
        """Where no scorer is needed, the lanes' shortlists are the batch."""
        rows, starts = self._rows, self._starts
        lanes = range(np.searchsorted(starts, rows.start, "right") - 1, np.searchsorted(starts, rows.stop))
        shortlists = {starts[lane]: self._lanes.shortlist(step, lane) for lane in lanes}
        picks = np.concatenate([shortlist.picks for shortlist in shortlists.values()])
        offered = [shortlist.offered for start, shortlist in shortlists.items() if start in rows]
        own = picks[rows.start - starts[lanes.start] :][: len(rows)]
        return self.delivery(step, Choice(own, pa.concat_tables([OFFERED.empty_table(), *offered])))

    def delivery(self, step: int, own: Choice, handed_over: Sequence[Chosen] = ()) -> Delivery:
        """Scorers hand over the images that they have read. The rank reads any others itself."""
        chosen = in_one(handed_over) if handed_over else self._lanes.take(step, own.picks)
        return Delivery(*chosen, own.offered, sum(supply.left_over(step) for supply in self._supplies))

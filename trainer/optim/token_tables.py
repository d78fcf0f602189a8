"""AdamW for token tables of which a run uses few rows. Gemma's holds half of a B/16's weights.

A row that has never had a gradient has moments of 0, and tables are not decayed, so AdamW would leave it as it is.
Stepping only the others therefore gives the very same weights.
"""

from typing import Any

import torch
from torch import nn
from torch.optim.adamw import adamw

from pairloom.curation.models.devices import Device
from pairloom.trainer.config.settings import OptimizerSettings
from pairloom.trainer.distributed.ranks import rank_count

_LARGE_TABLE = 30_000
# With more of its rows in use, copying them out and back costs more than stepping the whole table.
_MOST_ROWS = 0.25


def use_sparse_gradients(network: nn.Module, settings: OptimizerSettings, device: Device) -> None:
    """On one CPU only: an accelerator steps the whole table in milliseconds, and ranks exchange dense gradients."""
    if settings.kind == "adamw" and device.kind == "cpu" and rank_count() == 1:
        for table in network.modules():
            if isinstance(table, nn.Embedding) and table.num_embeddings >= _LARGE_TABLE:
                table.sparse = True


class RowAdamW(torch.optim.AdamW):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._used: dict[torch.Tensor, torch.Tensor] = {}

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for table in group["params"]:
                if table.grad is not None and table.grad.is_sparse:
                    table.grad = self._step_rows(table, table.grad.coalesce(), group)
        return super().step(closure)

    def _step_rows(self, table: torch.Tensor, gradient: torch.Tensor, group: dict[str, Any]) -> torch.Tensor | None:
        """Returns the gradient that is left for the ordinary step."""
        if not (state := self.state[table]):
            state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(table), exp_avg_sq=torch.zeros_like(table))
        if table not in self._used:
            self._used[table] = state["exp_avg"].any(1) | state["exp_avg_sq"].any(1)
        rows = self._used[table].index_fill_(0, gradient.indices()[0], True).nonzero()[:, 0]
        if len(rows) > _MOST_ROWS * len(table):
            return gradient.to_dense()
        wholes = table, state["exp_avg"], state["exp_avg_sq"]
        values, first, second = parts = [whole.index_select(0, rows) for whole in wholes]
        slopes = torch.zeros_like(values).index_copy_(
            0, torch.searchsorted(rows, gradient.indices()[0]), gradient.values()
        )
        options = {name: group[name] for name in ("lr", "eps", "weight_decay", "amsgrad", "maximize", "fused")}
        beta1, beta2 = group["betas"]
        adamw([values], [slopes], [first], [second], [], [state["step"]], beta1=beta1, beta2=beta2, **options)
        for whole, part in zip(wholes, parts, strict=True):
            whole.index_copy_(0, rows, part)
        return None

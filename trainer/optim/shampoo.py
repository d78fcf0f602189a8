"""Shampoo for dense and convolution kernels, and AdamW for the rest, as one optimizer with a state of plain tensors.

The Shampoo is heavyball's KL form. It gives updates of about Adam's size, so it needs no grafting and takes the same
learning rates. heavyball's own `state_dict` holds a pickle, and is not used.
"""

from collections.abc import Mapping
from typing import Any

import heavyball
import torch
from torch import nn
from torch.utils._pytree import keystr, tree_leaves_with_path

from pairloom.trainer.config.settings import OptimizerSettings

# Steps between refreshes of the eigenbases. heavyball adds up its reciprocal, which is exact for a power of two.
_REFRESH_EVERY = 8
# Larger kernels are cut into blocks, each with factors of its own.
_BLOCK_SIDE = 512
_STEPS = "steps"


class Shampoo(torch.optim.Optimizer):
    def __init__(self, parameters: Mapping[str, nn.Parameter], kernels: set[str], settings: OptimizerSettings) -> None:
        groups = ([item for item in parameters.items() if (item[0] in kernels) == kind] for kind in (True, False))
        super().__init__([{"params": named} for named in groups], {"lr": settings.learning_rate})
        # Its default, torch.compile, needs a C++ compiler and minutes for each shape.
        heavyball.utils.compile_mode = None
        self._kernels, self._others = (group["params"] for group in self.param_groups)
        betas, self._steps = (0.9, settings.beta2), 0
        self._adam = torch.optim.AdamW(self._others, betas=betas, weight_decay=0, fused=True)
        self._shampoo = heavyball.KLShampoo(
            self._kernels,
            betas=betas,
            shampoo_beta=settings.beta2,
            weight_decay=settings.weight_decay,
            precondition_frequency=_REFRESH_EVERY,
            max_precond_dim=_BLOCK_SIDE,
            split=True,
            # Dampening adds noise, which ranks and resumed runs would not share.
            dampening=0.0,
        )

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        self._adam.param_groups[0]["lr"] = rate = self.param_groups[0]["lr"]
        self._adam.step()
        self._step_kernels(rate)
        self._steps += 1

    def state_dict(self) -> dict[str, Any]:
        self.state.update({each: self._adam.state.get(each, {}) for each in self._others})
        for kernel in self._kernels:
            if parts := self._parts(kernel):
                self.state[kernel] = parts | {_STEPS: torch.tensor(self._steps)}
        saved = super().state_dict()
        self.state.clear()
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        saved, count = state_dict["state"], len(self._kernels)
        adam = self._adam.state_dict()
        self._adam.load_state_dict(
            adam | {"state": {at - count: saved[at] for at in saved if at >= count and saved[at]}}
        )
        if not (known := {self._kernels[at]: parts for at, parts in saved.items() if at < count}):
            return
        # heavyball lays its state out during a first step, which at a rate of 0 changes no weight.
        for kernel in known:
            kernel.grad = torch.ones_like(kernel)
        self._step_kernels(0.0)
        for kernel, parts in known.items():
            self._steps = int(parts[_STEPS])
            for name, tensor in self._parts(kernel).items():
                tensor.copy_(parts[name])
        self._shampoo.param_groups[0]["step_count"] = self._steps
        self._shampoo.inner_group["cumulative_prob"] = self._steps / _REFRESH_EVERY

    def _step_kernels(self, rate: float) -> None:
        self._shampoo.param_groups[0].update(lr=rate, base_lr=rate)
        # Searching for the best order of each small product takes longer than the product.
        with torch.backends.opt_einsum.flags(enabled=False):
            self._shampoo.step()

    def _parts(self, kernel: nn.Parameter) -> dict[str, torch.Tensor]:
        leaves = tree_leaves_with_path(self._shampoo.state.get(kernel, {}))
        return {keystr(path): leaf for path, leaf in leaves if torch.is_tensor(leaf) and leaf.is_floating_point()}

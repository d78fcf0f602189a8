"""A SigLIP model together with the preprocessing that it was trained on."""

from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import nn

from pairloom.curation.models.architecture import START_BIAS, START_LOG_SCALE, Architecture
from pairloom.curation.models.inputs import Preprocessor
from pairloom.curation.models.text import TextTower
from pairloom.curation.models.vision import BackboneTower, ImageTower

Weights = dict[str, torch.Tensor]


class Towers(nn.Module):
    """The one model that training, scoring, embedding and evaluation all run."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.logit_scale, self.logit_bias = (nn.Parameter(torch.tensor(x)) for x in (START_LOG_SCALE, START_BIAS))
        self.visual: Any = BackboneTower(shape.backbone, shape.vision.width) if shape.backbone else ImageTower(shape)
        self.text = TextTower(shape)


class _Unfilled(torch.overrides.TorchFunctionMode):
    """Skips random numbers for `meta` tensors, for which torch would take half a second to import sympy."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        return None if function in (nn.init.kaiming_uniform_, nn.init.uniform_) else function(*arguments, **named or {})


@dataclass(frozen=True)
class Siglip:
    architecture: Architecture
    preprocessor: Preprocessor
    weights: Weights = field(repr=False)
    """Named as in open_clip."""

    @classmethod
    def untrained(cls, architecture: Architecture, preprocessor: Preprocessor) -> Self:
        towers = Towers(architecture)
        for tower in (towers.text,) if architecture.backbone else (towers.visual, towers.text):
            tower.initialize()
        return cls(architecture, preprocessor, towers.state_dict())

    def towers(self) -> Towers:
        """New modules around the same tensors."""
        # No memory is taken, so the large token table stays mapped from its file.
        # A backbone may have buffers that its weights do not hold.
        place = "cpu" if self.architecture.backbone else "meta"
        with nullcontext() if self.architecture.backbone else _Unfilled(), torch.device(place):
            towers = Towers(self.architecture)
        towers.load_state_dict(self.weights, assign=True)
        return towers

"""Memory from which a GPU copies without holding up the step."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch


class OwnGpu:
    """Made on the rank's own thread. Any other would take the host's first GPU for its own."""

    def __init__(self, is_used: bool) -> None:
        self._index = torch.cuda.current_device() if is_used else None

    def current(self) -> AbstractContextManager[Any]:
        return nullcontext() if self._index is None else torch.cuda.device(self._index)

    def pinned(self, array: np.ndarray) -> np.ndarray:
        """It must be kept until the GPU has copied it."""
        with self.current():
            return array if self._index is None else torch.from_numpy(array).pin_memory().numpy()

    def empty(self, shape: tuple[int, ...]) -> torch.Tensor:
        if self._index is None:
            # numpy asks for huge pages, which cost far less to touch for the first time.
            return torch.from_numpy(np.empty(shape, np.uint8))
        with self.current():
            return torch.empty(shape, dtype=torch.uint8, pin_memory=True)

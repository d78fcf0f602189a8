"""pairloom: curate image-text data, and train SigLIP 2 encoders on the batches that teach the most."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pairloom.curating import curate as curate
    from pairloom.curation.dataset.reader import Dataset as Dataset
    from pairloom.curation.dataset.reader import open_dataset as open_dataset
    from pairloom.curation.errors import PairloomError as PairloomError
    from pairloom.curation.errors import UsageError as UsageError

# Imported on first use, so that `pairloom --help` loads no heavy library.
_MODULES = {
    "Dataset": "curation.dataset.reader",
    "PairloomError": "curation.errors",
    "UsageError": "curation.errors",
    "curate": "curating",
    "open_dataset": "curation.dataset.reader",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'pairloom' has no attribute {name!r}")
    return getattr(importlib.import_module(f"pairloom.{_MODULES[name]}"), name)

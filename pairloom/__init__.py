"""pairloom: curate image-text data, and train SigLIP 2 encoders on the batches that teach the most."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pairloom.ablating import ablate as ablate
    from pairloom.cli.settings import settings_reference as settings_reference
    from pairloom.curating import curate as curate
    from pairloom.curating import dry_run as dry_run
    from pairloom.curation.dataset.reader import Dataset as Dataset
    from pairloom.curation.dataset.reader import open_dataset as open_dataset
    from pairloom.curation.errors import PairloomError as PairloomError
    from pairloom.curation.errors import UsageError as UsageError
    from pairloom.demo.tour import run_demo as run_demo
    from pairloom.doctor import examine as examine
    from pairloom.explaining import explain as explain
    from pairloom.inspecting import doubtful_pairs as doubtful_pairs
    from pairloom.inspecting import review as review
    from pairloom.inspecting import verify as verify
    from pairloom.service.administering import add_token as add_token
    from pairloom.service.administering import revoke_token as revoke_token
    from pairloom.service.server import serve as serve
    from pairloom.trainer.comparison.comparing import compare as compare
    from pairloom.trainer.evaluation.classify import classify as classify
    from pairloom.trainer.evaluation.dense import evaluate_dense as evaluate_dense
    from pairloom.trainer.evaluation.linear import evaluate_linear as evaluate_linear
    from pairloom.trainer.evaluation.referring import evaluate_referring as evaluate_referring
    from pairloom.trainer.evaluation.retrieval import evaluate_retrieval as evaluate_retrieval
    from pairloom.trainer.evaluation.zeroshot import evaluate_zeroshot as evaluate_zeroshot
    from pairloom.trainer.export.exporting import export as export
    from pairloom.trainer.locator import Locator as Locator
    from pairloom.trainer.runs import Run as Run
    from pairloom.trainer.runs import open_run as open_run
    from pairloom.training import train as train
    from pairloom.upkeep import compact as compact
    from pairloom.upkeep import gc as gc
    from pairloom.upkeep import takedown as takedown

# Imported on first use, so that `pairloom --help` loads no heavy library.
_MODULES = {
    "Dataset": "curation.dataset.reader",
    "Locator": "trainer.locator",
    "PairloomError": "curation.errors",
    "Run": "trainer.runs",
    "UsageError": "curation.errors",
    "ablate": "ablating",
    "add_token": "service.administering",
    "classify": "trainer.evaluation.classify",
    "compact": "upkeep",
    "compare": "trainer.comparison.comparing",
    "curate": "curating",
    "doubtful_pairs": "inspecting",
    "dry_run": "curating",
    "evaluate_dense": "trainer.evaluation.dense",
    "evaluate_linear": "trainer.evaluation.linear",
    "evaluate_referring": "trainer.evaluation.referring",
    "evaluate_retrieval": "trainer.evaluation.retrieval",
    "evaluate_zeroshot": "trainer.evaluation.zeroshot",
    "examine": "doctor",
    "explain": "explaining",
    "export": "trainer.export.exporting",
    "gc": "upkeep",
    "open_dataset": "curation.dataset.reader",
    "open_run": "trainer.runs",
    "review": "inspecting",
    "revoke_token": "service.administering",
    "run_demo": "demo.tour",
    "serve": "service.server",
    "settings_reference": "cli.settings",
    "takedown": "upkeep",
    "train": "training",
    "verify": "inspecting",
}
__all__ = list(_MODULES)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version(__name__)
    if name not in _MODULES:
        raise AttributeError(f"module 'pairloom' has no attribute {name!r}")
    return getattr(importlib.import_module(f"pairloom.{_MODULES[name]}"), name)

"""pairloom: curate image-text data, and train SigLIP 2 encoders on the batches that teach the most."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pairloom.api.ablate import ablate as ablate
    from pairloom.api.batches import batches as batches
    from pairloom.api.compact import compact as compact
    from pairloom.api.curate import curate as curate
    from pairloom.api.curate import dry_run as dry_run
    from pairloom.api.doctor import examine as examine
    from pairloom.api.explain import explain as explain
    from pairloom.api.gc import gc as gc
    from pairloom.api.inspect import inspect as inspect
    from pairloom.api.review import doubtful_pairs as doubtful_pairs
    from pairloom.api.review import review as review
    from pairloom.api.settings import settings_reference as settings_reference
    from pairloom.api.sources import list_sources as list_sources
    from pairloom.api.takedown import takedown as takedown
    from pairloom.api.train import train as train
    from pairloom.api.verify import verify as verify
    from pairloom.curation.core.errors import PairloomError as PairloomError
    from pairloom.curation.core.errors import UsageError as UsageError
    from pairloom.curation.dataset.reader import Dataset as Dataset
    from pairloom.curation.dataset.reader import open_dataset as open_dataset
    from pairloom.curation.selection.batches import Batch as Batch
    from pairloom.demo.tour import run_demo as run_demo
    from pairloom.service.server import serve as serve
    from pairloom.service.token_commands import add_token as add_token
    from pairloom.service.token_commands import revoke_token as revoke_token
    from pairloom.trainer.evaluation.classify import classify as classify
    from pairloom.trainer.evaluation.dense import evaluate_dense as evaluate_dense
    from pairloom.trainer.evaluation.linear import evaluate_linear as evaluate_linear
    from pairloom.trainer.evaluation.referring import evaluate_referring as evaluate_referring
    from pairloom.trainer.evaluation.retrieval import evaluate_retrieval as evaluate_retrieval
    from pairloom.trainer.evaluation.zeroshot import evaluate_zeroshot as evaluate_zeroshot
    from pairloom.trainer.export.export import export as export
    from pairloom.trainer.model.locator import Locator as Locator
    from pairloom.trainer.reports.comparison.compare import compare as compare
    from pairloom.trainer.runs.run import Run as Run
    from pairloom.trainer.runs.run import open_run as open_run

# Imported on first use, so that `pairloom --help` loads no heavy library.
_MODULES = {
    "Batch": "curation.selection.batches",
    "Dataset": "curation.dataset.reader",
    "Locator": "trainer.model.locator",
    "PairloomError": "curation.core.errors",
    "Run": "trainer.runs.run",
    "UsageError": "curation.core.errors",
    "ablate": "api.ablate",
    "add_token": "service.token_commands",
    "batches": "api.batches",
    "classify": "trainer.evaluation.classify",
    "compact": "api.compact",
    "compare": "trainer.reports.comparison.compare",
    "curate": "api.curate",
    "doubtful_pairs": "api.review",
    "dry_run": "api.curate",
    "evaluate_dense": "trainer.evaluation.dense",
    "evaluate_linear": "trainer.evaluation.linear",
    "evaluate_referring": "trainer.evaluation.referring",
    "evaluate_retrieval": "trainer.evaluation.retrieval",
    "evaluate_zeroshot": "trainer.evaluation.zeroshot",
    "examine": "api.doctor",
    "explain": "api.explain",
    "export": "trainer.export.export",
    "gc": "api.gc",
    "inspect": "api.inspect",
    "list_sources": "api.sources",
    "open_dataset": "curation.dataset.reader",
    "open_run": "trainer.runs.run",
    "review": "api.review",
    "revoke_token": "service.token_commands",
    "run_demo": "demo.tour",
    "serve": "service.server",
    "settings_reference": "api.settings",
    "takedown": "api.takedown",
    "train": "api.train",
    "verify": "api.verify",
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

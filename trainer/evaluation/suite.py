"""The evaluations that the `eval` settings name, for a model in training or at its end."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol

import torch

from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.curation.core.progress import say
from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.models.siglip import Siglip
from pairloom.trainer.config.evaluation import EvalSettings
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.distributed.ranks import own_rank
from pairloom.trainer.evaluation.dense import DenseProbe
from pairloom.trainer.evaluation.dense_data import dense_examples, dense_identity
from pairloom.trainer.evaluation.features import evaluating_encoder
from pairloom.trainer.evaluation.linear import LinearProbe
from pairloom.trainer.evaluation.referring import Referring
from pairloom.trainer.evaluation.retrieval import Retrieval
from pairloom.trainer.evaluation.zeroshot import ZeroShot
from pairloom.trainer.model.locator import Locator
from pairloom.trainer.model.state import State
from pairloom.trainer.runs.scores import Evaluation


class _Evaluator(Protocol):
    def scores(self, encoder: Encoder) -> dict[str, float]: ...


class Suite:
    """Finds the data when it is made, so that a wrong path costs no training."""

    def __init__(self, settings: EvalSettings) -> None:
        self._settings = settings
        self._evaluators: dict[str, _Evaluator] = {}
        self._referring: Referring | None = None
        self._identities: dict[str, Callable[[], str]] = {}
        for kind in settings.kinds:
            try:
                self._add(kind, getattr(settings, kind))
            except PairloomError as error:
                raise UsageError(f"eval.{kind}: {error}") from None

    def _add(self, kind: str, data: str) -> None:
        settings = self._settings
        evaluator: Referring | ZeroShot | Retrieval | LinearProbe
        if kind == "referring":
            evaluator = self._referring = Referring(data)
        elif kind == "zeroshot":
            evaluator = self._evaluators[kind] = ZeroShot(data, settings.templates, settings.language, settings.labels)
        elif kind in ("retrieval", "linear"):
            evaluator = self._evaluators[kind] = Retrieval(data) if kind == "retrieval" else LinearProbe(data)
        else:
            self._evaluators[kind] = DenseProbe(kind, data)
            self._identities[kind] = partial(dense_identity, dense_examples(kind, data, None))
            return
        self._identities[kind] = evaluator.identity

    def after_step(
        self,
        step: int,
        last_step: int,
        state: Callable[[], State],
        settings: TrainSettings,
        device: Device,
        tell: Callable[[str], None] = say,
    ) -> dict[str, Any]:
        """Metrics for this step: mostly none. Every rank must call it, since they gather the state together."""
        if not self._settings.kinds or (step != last_step and step % (self._settings.every or last_step)):
            return {}
        gathered = state()
        try:
            # Not on XLA, which would compile again for every new shape.
            return {} if own_rank() else self.scores(gathered, settings, "cuda" if device.kind == "cuda" else "cpu")
        except (PairloomError, OSError) as error:
            tell(f"Step {step:,} could not be evaluated, and training goes on: {error}")
            return {}

    def scores(self, state: State, settings: TrainSettings, device: str) -> dict[str, Any]:
        """Under names such as `eval_zeroshot_top1`, with each set's identity, size and chance levels."""
        results: dict[str, Mapping[str, float]] = {}
        with torch.random.fork_rng(devices=[]):
            if self._referring and (locator := Locator.of_state(state, settings.decoder, device)):
                results["referring"] = self._referring.scores(locator)
            if self._evaluators:
                spec = state.spec
                model = Siglip(spec.architecture, spec.preprocessor, state.weights)
                encoder = evaluating_encoder(model, Device(device))
                results |= {kind: evaluator.scores(encoder) for kind, evaluator in self._evaluators.items()}
        # Each time, since the files may be edited while a run goes on.
        evaluations = (Evaluation.of_result(kind, self._identities[kind](), result) for kind, result in results.items())
        return {name: value for evaluation in evaluations for name, value in evaluation.as_metrics().items()}

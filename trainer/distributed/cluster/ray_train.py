"""Ray Train, which places the trainers and starts them again when one is lost.

This leans on Ray's internals. Its controller imports it too, so it loads no model library.
"""

import sys
from functools import partial
from typing import Any

from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError, get_context
from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.callbacks import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.failure_handling import DefaultFailurePolicy, FailureDecision
from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.imports import import_for_good
from pairloom.curation.core.store import Store
from pairloom.curation.selection.actors import Selection
from pairloom.trainer.distributed.cluster.launch import RAY_LOG, Launch
from pairloom.trainer.distributed.cluster.resources import Allocation, Slice
from pairloom.trainer.runs.requests import RAY_FOLDER


def fit(launch: Launch, allocation: Allocation, tpu_slice: Slice | None) -> None:
    try:
        _Trainer(launch, allocation, tpu_slice).fit()
    except TrainingFailedError as error:
        print(error, file=sys.stderr)
        log = Store(launch.run).url(RAY_LOG)
        raise _lasting_error(error) or PairloomError(f"training failed: {_last_line(error)} (see {log})") from None


def scaling_of(workers: int, allocation: Allocation, tpu_slice: Slice | None = None) -> ScalingConfig:
    """Given its kind, Ray Train takes a whole slice, and after a loss perhaps another one."""
    each, kind = allocation.trainer, tpu_slice._asdict() if tpu_slice else {}
    return ScalingConfig(
        num_workers=workers, use_gpu="GPU" in each, use_tpu="TPU" in each, resources_per_worker=each, **kind
    )


class _Trainer(DataParallelTrainer):
    """Not TorchTrainer, whose rendezvous listens on every interface."""

    def __init__(self, launch: Launch, allocation: Allocation, tpu_slice: Slice | None) -> None:
        self._launch, store = launch, Store(launch.run)
        run_config = RunConfig(
            name="train",
            storage_path=store.path(RAY_FOLDER),
            storage_filesystem=None if store.is_local else PyFileSystem(FSSpecHandler(store.fs)),
            failure_config=FailureConfig(max_failures=launch.settings.restarts),
        )
        scaling = scaling_of(launch.settings.workers, allocation, tpu_slice)
        super().__init__(
            partial(_on_worker, launch, allocation),
            backend_config=_SharedGpus(),
            scaling_config=scaling,
            run_config=run_config,
        )

    def _create_default_callbacks(self) -> list[Any]:
        # Each starts a process. Nothing here uses Ray Data, and a cluster that ends with the run needs no cleaner.
        unwanted = DatasetsCallback, () if self._launch.address else PlacementGroupCleanerCallback
        return [callback for callback in super()._create_default_callbacks() if not isinstance(callback, unwanted)]

    def _initialize_and_run_controller(self, **parts: Any) -> Any:
        parts["failure_policy"] = _Restarts(self.run_config.failure_config, self._launch)
        if not self._launch.address:
            parts["scaling_policy"] = _WithoutAutoscaler(self.scaling_config)
        return super()._initialize_and_run_controller(**parts)


class _SharedGpus(BackendConfig):
    """As TorchTrainer has it: NCCL copies directly between those GPUs of a node that each process can see."""

    class backend_cls(Backend):
        share_cuda_visible_devices = True


class _WithoutAutoscaler(FixedScalingPolicy):
    """Spares one machine the wait for an actor that would ask for more nodes."""

    def _send_resource_request(self) -> None: ...

    def _maybe_send_resource_request(self) -> None: ...

    def _cancel_resource_request(self) -> None: ...


class _Restarts(DefaultFailurePolicy):
    def __init__(self, config: FailureConfig, launch: Launch) -> None:
        super().__init__(config)
        self._launch = launch

    def make_decision(self, training_failed_error: TrainingFailedError) -> FailureDecision:
        if _lasting_error(training_failed_error):
            return FailureDecision.RAISE
        if (decision := super().make_decision(training_failed_error)) == FailureDecision.RETRY:
            self._launch.tell(f"Training starts again from its last checkpoint: {_last_line(training_failed_error)}")
        return decision


def _on_worker(launch: Launch, allocation: Allocation) -> None:
    # The scorers come first, so that they load their libraries while this process loads its own.
    is_first = get_context().get_world_rank() == 0
    selection = Selection(launch.settings.selection.actors, allocation.scorer) if is_first else None
    import_for_good("pairloom.trainer.distributed.cluster.worker").work(launch, allocation, selection)


def _lasting_error(failure: TrainingFailedError) -> Exception | None:
    """One that a restart would only meet again."""
    for error in getattr(failure, "worker_failures", {}).values():
        if isinstance(error, PairloomError | OSError) and not isinstance(error, ConnectionError | TimeoutError):
            return error
    return None


def _last_line(error: Exception) -> str:
    return str(error).strip().splitlines()[-1]

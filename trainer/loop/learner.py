"""The student and its objectives on their device, and one update of them."""

from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import Future, wait
from typing import Any

import torch
from torch import nn

from pairloom.curation.core.errors import UsageError
from pairloom.curation.models.devices import Device
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.data.raw_batch import Inputs
from pairloom.trainer.distributed.parallel import accumulating, clip_gradients, gathered, spread
from pairloom.trainer.distributed.ranks import mean_over_ranks
from pairloom.trainer.loop.memory import plan_memory
from pairloom.trainer.model.state import OBJECTIVES, OPTIMIZER, WEIGHTS, State
from pairloom.trainer.model.student import PATCH_TOKENS, Tensors
from pairloom.trainer.objectives import objectives_of
from pairloom.trainer.objectives.base import Objective
from pairloom.trainer.optim.optimizer import build_optimizer, load_optimizer_state, optimizer_state


class _Pass(nn.Module):
    """All that one micro-batch goes through, as the one module that DDP and FSDP wrap."""

    def __init__(self, network: nn.Module, objectives: Mapping[str, Objective]) -> None:
        super().__init__()
        self.network, self.objectives, self._each = network, nn.ModuleDict(objectives), list(objectives.values())

    def forward(self, inputs: Tensors, with_targets: bool, with_losses: bool) -> tuple[Tensors, Tensors]:
        outputs = self.network(inputs)
        losses: Tensors = {}
        for objective in self._each if with_targets else ():
            with torch.no_grad():
                outputs |= objective.targets(inputs)
        for objective in self._each if with_losses else ():
            losses |= objective.pair_losses(inputs, outputs)
        outputs.pop(PATCH_TOKENS, None)
        return {name: value.float() if value.is_floating_point() else value for name, value in outputs.items()}, losses


class Learner:
    """Takes the state's tensors over. With several ranks, all of them must make each call."""

    def __init__(self, state: State, settings: TrainSettings, device: Device, memory: int | None = None) -> None:
        """`memory` is what each device has for it, in bytes, and must be the same on every rank."""
        if device.kind == "xla" and device.hosts != settings.workers:
            raise UsageError(
                f"workers={settings.workers}, but XLA has joined {device.hosts} host(s); use one worker a host"
            )
        rows = settings.batch_size // settings.workers
        for name, size in (("batch_size / workers", rows), ("micro_batch", settings.micro_batch or 0)):
            if size % device.batch_multiple:
                raise UsageError(f"{name}={size} cannot be split over {device.batch_multiple} XLA devices")
        self.device, self._settings = device, settings
        device.keep_freed_memory()
        self.student = state.spec.student(state.weights, settings)
        torch.manual_seed(settings.seed)
        objectives = {name: kind(self.student, settings, device) for name, kind in objectives_of(settings).items()}
        self._objectives = list(objectives.values())
        self._weights = {name: weight for each in self._objectives for name, weight in each.weights.items()}
        self._compares_pairs = any(type(each).batch_losses is not Objective.batch_losses for each in self._objectives)
        unwrapped = _Pass(self.student.network, objectives)
        self.objectives = unwrapped.objectives
        self.objectives.load_state_dict(state.objectives, strict=False)
        # Those of an objective that has ended stay in the checkpoints.
        self._retired = {name: kept for name, kept in state.objectives.items() if name.split(".")[0] not in objectives}
        self.memory_plan = plan_memory(unwrapped, state.spec.architecture, settings, device, memory or device.memory)
        self._pass = spread(unwrapped, settings, device, sharded=self.memory_plan.parallelism == "fsdp")
        self.student.model.to(device.torch)
        named = [*self.student.model.named_parameters(), *self.objectives.named_parameters("objectives")]
        self.parameters = {name: value for name, value in named if value.requires_grad}
        wrapped = set(unwrapped.parameters())
        self._unwrapped = [value for value in self.parameters.values() if value not in wrapped]
        self._optimizer = build_optimizer(self.parameters, settings.optimizer, device)
        load_optimizer_state(self._optimizer, state.optimizer, state.fill_optimizer)
        if self.memory_plan.parallelism == "fsdp":
            # XLA would give each device all of the state that it has loaded.
            for parts in self._optimizer.state.values():
                for tensor in parts.values():
                    device.spread_rows(tensor)
        self._precision = device.float_precision(settings.precision)
        self._copies: list[Future[Any]] = []

    def update(self, inputs: Inputs, rate: float) -> dict[str, float]:
        on_device = self.device.scalar(rate)
        for group in self._optimizer.param_groups:
            group["lr"] = on_device
        measures = self.backward(inputs)
        measures["gradient_norm"] = clip_gradients(self.parameters.values(), self._settings.optimizer.clip_norm)
        wait(self._copies)
        self._copies.clear()
        self._optimizer.step()
        self._optimizer.zero_grad()
        with torch.no_grad():
            for objective in self._objectives:
                objective.after_update()
                measures |= objective.measures()
            values = torch.stack(list(measures.values()))
        self.device.end_step()
        named = zip(measures, values.cpu().tolist(), strict=True)
        return dict(named, learning_rate=rate, compilations=self.device.compilations())

    def backward(self, inputs: Inputs) -> Tensors:
        """Leaves the gradient of the whole batch, over all ranks, on the parameters. Returns its losses."""
        count = len(inputs["pixels"])
        size = self.memory_plan.micro_batch
        spans = [slice(start, min(start + size, count)) for start in range(0, count, size)]
        # Every pair is a negative of every other, so such a loss needs all outputs before any activations are kept.
        twice = self._compares_pairs and len(spans) > 1
        slopes, losses = self._batch_slopes(inputs, spans) if twice else ({}, {})
        totals: defaultdict[str, torch.Tensor | float] = defaultdict(float, losses)
        for span in spans:
            with accumulating(self._pass, more_to_come=span.stop < count):
                outputs, losses = self._forward(inputs, span, with_targets=not twice, with_losses=True)
                losses = {name: loss * ((span.stop - span.start) / count) for name, loss in losses.items()}
                losses |= {} if twice else self._batch_losses(outputs)
                # On XLA, a micro-batch has these rows of every host.
                place = slice(span.start * self.device.hosts, span.stop * self.device.hosts)
                pulls = ((outputs[name] * slopes[name][place]).sum() for name in slopes.keys() & outputs.keys())
                torch.autograd.backward(self._total(losses) + sum(pulls))
            for name, loss in losses.items():
                totals[name] += loss.detach()
            if len(spans) > 1:
                self.device.end_step()
        for parameter in self._unwrapped:
            parameter.grad = None if parameter.grad is None else mean_over_ranks(parameter.grad)
        losses = dict(zip(totals, mean_over_ranks(torch.stack(list(totals.values()))), strict=True))  # type: ignore[arg-type]
        return {"loss": self._total(losses)} | {f"loss_{name}": loss for name, loss in losses.items()}

    def _batch_slopes(self, inputs: Inputs, spans: list[slice]) -> tuple[Tensors, Tensors]:
        """The gradient of the losses that compare pairs with respect to each output, and those losses."""
        pieces = []
        for span in spans:
            with torch.no_grad():
                pieces.append(self._forward(inputs, span, with_targets=True, with_losses=False)[0])
            self.device.end_step()
        outputs = {name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}
        for output in outputs.values():
            output.requires_grad_(output.is_floating_point())
        losses = self._batch_losses(outputs)
        self._total(losses).backward()
        slopes = {name: output.grad for name, output in outputs.items() if output.grad is not None}
        return slopes, {name: loss.detach() for name, loss in losses.items()}

    def _forward(self, inputs: Inputs, span: slice, with_targets: bool, with_losses: bool) -> tuple[Tensors, Tensors]:
        piece = {name: self.device.put_batch(torch.from_numpy(array[span])) for name, array in inputs.items()}
        with self.device.autocast(self._precision):
            return self._pass(piece, with_targets, with_losses)

    def _batch_losses(self, outputs: Tensors) -> Tensors:
        return {name: loss for each in self._objectives for name, loss in each.batch_losses(outputs).items()}

    def _total(self, losses: Tensors) -> torch.Tensor:
        return sum(self._weights[name] * loss for name, loss in losses.items())  # type: ignore[return-value]

    def hold_until(self, copying: Future[Any]) -> None:
        """What `own_weights` and `parts` have returned stays as it is until then."""
        self._copies.append(copying)

    def own_weights(self) -> Tensors:
        """As this rank holds them: on the device, and perhaps sharded."""
        return self._steady(self.student.model)

    def parts(self) -> dict[str, Tensors]:
        """The same for all that a checkpoint holds."""
        objectives = self._retired | self._steady(self.objectives)
        return {WEIGHTS: self.own_weights(), OBJECTIVES: objectives, OPTIMIZER: optimizer_state(self._optimizer)}

    def _steady(self, module: nn.Module) -> Tensors:
        # Batch normalisation changes its buffers already in the forward pass. XLA's are copied before that.
        return {
            name: value if isinstance(value, nn.Parameter) or self.device.kind == "xla" else value.clone()
            for name, value in module.state_dict(keep_vars=True).items()
        }

    def weights(self) -> Tensors:
        return gathered(self.own_weights())

    def state(self) -> State:
        """Whole and on the host, on every rank."""
        weights, objectives, optimizer = map(gathered, self.parts().values())
        return State(self.student.spec, weights, objectives, optimizer)

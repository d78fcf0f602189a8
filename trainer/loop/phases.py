"""Cuts a run into spans of steps within which the losses, the resolution and the selection stay the same."""

from dataclasses import dataclass
from typing import Any

from pairloom.trainer.config.settings import ResolutionSettings, TrainSettings
from pairloom.trainer.optim.schedule import learning_rate

# Each phase counts its steps from 1, and would draw the first one's batches again if it had the same seed.
_SEED_STRIDE = 1 << 32


@dataclass(frozen=True, kw_only=True)
class Phase:
    name: str
    before: int
    """The run's steps before this phase."""
    settings: TrainSettings
    """As if the phase were a run of its own."""
    schedule_span: tuple[int, int]
    """The stretch of the learning-rate schedule that its steps are spread over."""
    schedule_steps: int

    @property
    def last_step(self) -> int:
        return self.before + self.settings.steps

    def rate(self, step: int) -> float:
        start, end = self.schedule_span
        place = start + (end - start) * step / self.settings.steps
        return learning_rate(place, self.schedule_steps, self.settings.optimizer)


def phases_of(settings: TrainSettings) -> list[Phase]:
    """Those that get at least one step."""
    resolution, finetune, dense = settings.resolution, settings.finetune, settings.self_distillation
    main = settings.steps - round(settings.steps * finetune.share)
    start = resolution.start if resolution.changes else 1
    # Stretching gives the resolution phase more of the run's steps than it has of the schedule's.
    scheduled = round(main / (start + (1 - start) * resolution.stretch))
    adapts_at = round(start * scheduled) if resolution.changes else main
    dense_at = min(adapts_at, round(dense.start * scheduled)) if dense.weight else adapts_at
    scheduled = max(1, scheduled if resolution.changes else main)

    unselected = {"selection.policy": "uniform"} if finetune.share and finetune.selects_alone else {}
    unresized, no_dense = {"resolution": ResolutionSettings().model_dump()}, {"self_distillation.weight": 0}
    gentle = {"decoder.weight": 0, "optimizer.learning_rate": finetune.learning_rate, "optimizer.weight_decay": 0}
    tuned = settings.steps - main
    planned: list[tuple[str, int, dict[str, Any], tuple[int, int], int]] = [
        ("pretraining", dense_at, unselected | unresized | no_dense, (0, dense_at), scheduled),
        ("dense", adapts_at, unselected | unresized, (dense_at, adapts_at), scheduled),
        (
            "resolution",
            main,
            unselected | (no_dense if resolution.naflex_lengths else {}),
            (adapts_at, scheduled),
            scheduled,
        ),
        ("finetuning", settings.steps, no_dense | gentle, (0, tuned), tuned),
    ]
    phases: list[Phase] = []
    for name, last_step, changes, span, length in planned:
        if last_step > (before := phases[-1].last_step if phases else 0):
            counted = {"steps": last_step - before, "seed": settings.seed + _SEED_STRIDE * len(phases)}
            own = settings.changed(changes, counted)
            phases.append(Phase(name=name, before=before, settings=own, schedule_span=span, schedule_steps=length))
    return phases

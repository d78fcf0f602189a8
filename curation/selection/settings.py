from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from pairloom.curation.config import Section


class SelectionSettings(Section):
    policy: Literal["learnability", "easy_reference", "hard_learner", "static", "uniform"] = "learnability"
    """How each batch is chosen from its super-batch."""
    filter_ratio: float = Field(0.5, ge=0, lt=1)
    """The share of each super-batch that is left out."""
    gain: NonNegativeFloat = 10.0
    """How sharply the draw follows the scores; 0 is uniform."""
    chunks: PositiveInt = 16
    """Rounds of joint sampling; 1 chooses each pair on its own."""
    english_share: float | None = Field(None, ge=0, le=1)
    """How often a sample with texts in English and other languages offers an English one. Unset, all are as likely."""
    refresh_every: PositiveInt = 8
    """Steps between copies of the student's weights to the scorers."""
    ahead: PositiveInt = 4
    """How many steps the scorers may run ahead of the trainer."""
    scorers: PositiveInt = 1
    """Scorer actors. Each streams its own part of the dataset, so this changes the batches."""

    @property
    def uses_student(self) -> bool:
        return self.policy in ("learnability", "hard_learner")

    @property
    def uses_reference(self) -> bool:
        return self.policy in ("learnability", "easy_reference", "static")

    def weights_step(self, step: int) -> int:
        """The number of updates behind the student that scores `step`, counted from 1. Timing plays no part."""
        return max(0, step - 1 - self.ahead) // self.refresh_every * self.refresh_every

    def super_batch(self, batch_size: int) -> int:
        return batch_size if self.policy == "uniform" else round(batch_size / (1 - self.filter_ratio))

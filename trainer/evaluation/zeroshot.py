"""Zero-shot classification."""

from collections.abc import Mapping, Sequence

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.locations import Location
from pairloom.curation.models.encoder import Encoder
from pairloom.trainer.evaluation.classes import ClassFolders
from pairloom.trainer.evaluation.features import load_encoder
from pairloom.trainer.evaluation.prompts import chosen_templates, class_labels, embed_labels
from pairloom.trainer.evaluation.recall import accuracies


def evaluate_zeroshot(
    model: Location,
    folder: Location,
    *,
    templates: Sequence[str] | None = None,
    language: str | None = None,
    labels: Mapping[str, str] | Location | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> dict[str, float]:
    """Top-1 and top-5 accuracy on one sub-folder for each class. `labels` gives the folders other names."""
    return ZeroShot(folder, templates, language, labels).scores(load_encoder(model, device, precision))


class ZeroShot:
    def __init__(
        self,
        folder: Location,
        templates: Sequence[str] | None,
        language: str | None,
        labels: Mapping[str, str] | Location | None,
    ) -> None:
        self._templates, self._data = chosen_templates(templates, language), ClassFolders(folder)
        self._labels = class_labels(self._data.classes, labels)

    def identity(self) -> str:
        images = self._data.content(self._data.files, dict(zip(self._data.classes, self._labels, strict=True)))
        return digest(sorted(images), sorted(self._labels), sorted(self._templates))

    def scores(self, encoder: Encoder) -> dict[str, float]:
        images, truth = self._data.embedded(encoder, self._data.files, self._data.classes)
        return accuracies(images, truth, embed_labels(encoder, self._labels, self._templates))

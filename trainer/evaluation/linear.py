"""A linear classifier on frozen image embeddings."""

import numpy as np
from torch.nn.functional import cross_entropy

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.locations import Location
from pairloom.curation.models.encoder import Encoder
from pairloom.trainer.evaluation.classes import ClassFolders
from pairloom.trainer.evaluation.features import load_encoder
from pairloom.trainer.evaluation.files import held_out
from pairloom.trainer.evaluation.heads import fit_head
from pairloom.trainer.evaluation.recall import accuracies


def evaluate_linear(
    model: Location, folder: Location, *, test: Location | None = None, device: str = "auto", precision: str = "auto"
) -> dict[str, float]:
    """Fits on the class folders in `folder`, and scores on those in `test`, or else on every fifth image."""
    return LinearProbe(folder, test).scores(load_encoder(model, device, precision))


class LinearProbe:
    def __init__(self, folder: Location, test: Location | None = None) -> None:
        self._train = ClassFolders(folder)
        self._test = ClassFolders(test) if test else self._train
        self._fitted, self._scored = (self._train.files, self._test.files) if test else held_out(self._train.files)
        if unknown := set(self._test.classes) - set(self._train.classes):
            raise PairloomError(f"{test} has the class {min(unknown)}, which {folder} lacks")

    def identity(self) -> str:
        """The order of the fitted images counts, since it decides the head's batches."""
        numbers = {name: number for number, name in enumerate(self._train.classes)}
        return digest(self._train.content(self._fitted, numbers), sorted(self._test.content(self._scored, numbers)))

    def scores(self, encoder: Encoder) -> dict[str, float]:
        classes = self._train.classes
        vectors, labels = self._train.embedded(encoder, self._fitted, classes)
        head = fit_head(vectors.__getitem__, labels, len(classes), cross_entropy)
        vectors, labels = self._test.embedded(encoder, self._scored, classes)
        # With a constant feature for the bias, the likeliest classes are the nearest rows of the head.
        return accuracies(np.pad(vectors, [(0, 0), (0, 1)], constant_values=1), labels, np.column_stack(head))

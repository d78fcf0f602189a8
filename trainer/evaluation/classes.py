"""A folder with one sub-folder of images for each class."""

import posixpath
from collections.abc import Sequence

import numpy as np

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.locations import Location
from pairloom.curation.models.encoder import Encoder
from pairloom.trainer.evaluation.features import embed_images
from pairloom.trainer.evaluation.files import image_names, read_files, volume_at


class ClassFolders:
    def __init__(self, folder: Location) -> None:
        self._volume = volume_at(folder)
        self.files = [name for name in image_names(self._volume, self._volume.path) if "/" in name]
        self.classes = sorted(set(map(_class_of, self.files)))
        if len(self.classes) < 2:
            raise PairloomError(f"{folder} needs two or more sub-folders with images, one for each class")

    def embedded(self, encoder: Encoder, files: Sequence[str], classes: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The embeddings of those files that can be read, and the place of each one's class in `classes`."""
        paths = (posixpath.join(self._volume.path, name) for name in files)
        vectors, read = embed_images(encoder, read_files(self._volume, paths), len(files))
        numbers = {name: number for number, name in enumerate(classes)}
        return vectors, np.array([numbers[_class_of(files[row])] for row in read])


def _class_of(name: str) -> str:
    return name.partition("/")[0]

"""A folder with one sub-folder of images for each class."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.locations import Location
from pairloom.curation.models.encoder import Encoder
from pairloom.trainer.evaluation.features import File, embed_images
from pairloom.trainer.evaluation.files import image_names, read_files, volume_at
from pairloom.trainer.evaluation.identity import checksums


class ClassFolders:
    def __init__(self, folder: Location) -> None:
        self._volume = volume_at(folder)
        self.files = [name for name in image_names(self._volume, self._volume.path) if "/" in name]
        self.classes = sorted(set(map(_class_of, self.files)))
        if len(self.classes) < 2:
            raise PairloomError(f"{folder} needs two or more sub-folders with images, one for each class")

    def embedded(self, encoder: Encoder, files: Sequence[str], classes: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The embeddings of those files that can be read, and the place of each one's class in `classes`."""
        vectors, read = embed_images(encoder, self._read(files), len(files))
        numbers = {name: number for number, name in enumerate(classes)}
        return vectors, np.array([numbers[_class_of(files[row])] for row in read])

    def content(self, files: Sequence[str], labels: Mapping[str, str | int]) -> list[tuple[str, str | int]]:
        """Each file's checksum, with what `labels` calls its class."""
        named = zip(checksums(self._read(files)), files, strict=True)
        return [(checksum, labels[_class_of(name)]) for checksum, name in named if checksum]

    def _read(self, files: Sequence[str]) -> Iterator[File]:
        return read_files(self._volume, (posixpath.join(self._volume.path, name) for name in files))


def _class_of(name: str) -> str:
    return name.partition("/")[0]

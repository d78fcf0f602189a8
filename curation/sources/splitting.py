"""How large a split is. Nothing here depends on the number of workers."""

import math
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from pairloom.curation.sources.files import Volume
from pairloom.curation.sources.settings import SourceSettings

TYPICAL_IMAGE_BYTES = 100_000
TYPICAL_IMAGES_IN_PAGE = 20


@dataclass(frozen=True)
class SourceFile:
    volume: Volume
    path: str
    settings: SourceSettings
    siblings: int = 0
    """How many other files of its kind the source has."""

    @property
    def url(self) -> str:
        return self.volume.url(self.path)


class Piece(NamedTuple):
    """What a reader needs to find one split in its file."""

    rows: int
    address: Any


def rows_per_split(rows: int, *, holds_images: bool) -> int:
    """A power of two, so that the boundaries stay where they are while a source grows a little."""
    aim = min(max(rows // 16, 64), 8192) if holds_images else min(max(rows // 8, 256), 16384)
    return 1 << (aim.bit_length() - 1)


def row_ranges(rows: int, *, holds_images: bool) -> Iterator[Piece]:
    size = rows_per_split(rows, holds_images=holds_images)
    for start in range(0, rows, size):
        stop = min(start + size, rows)
        yield Piece(stop - start, [start, stop])


def archive_shares(size: int) -> int:
    """Every share of an archive has to scan it, so their number grows with the root of its size: 16 for 1 GB."""
    return max(math.ceil(math.sqrt(size / (4 << 20))), 1)


def runs_of_names(names: Iterable[str], mean_length: int) -> Iterator[list[str]]:
    """A run ends where a name's hash says so, which leaves every other run as it was when a file is added."""
    run = []
    for name in names:
        run.append(name)
        if zlib.crc32(name.encode(errors="replace")) % mean_length == 0 or len(run) == 4 * mean_length:
            yield run
            run = []
    if run:
        yield run

"""A file that is being read, and how large its splits are. Nothing here depends on the number of workers."""

import math
import secrets
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from pairloom.curation.sources.columns import Columns, ImageColumn, columns_of
from pairloom.curation.sources.files import Volume
from pairloom.curation.sources.notes import Notes
from pairloom.curation.sources.settings import SourceSettings

TYPICAL_IMAGE_BYTES = 100_000
TYPICAL_IMAGES_IN_PAGE = 20
# So much of a table, tar or WARC file is read for a quick look.
QUICK_ROWS = 256
_MAX_SIDECAR_KEYS = 1024


@dataclass
class Guesses:
    """What planning settles for a whole table or folder, so that all of its splits are read alike."""

    image_column: ImageColumn | None = None
    """Found by what is in it."""
    hints: dict[str, str] = field(default_factory=dict)
    """The usual language of each column."""
    constants: dict[str, Any] = field(default_factory=dict)
    """Columns that are not in the file, because they have one value for all of it."""
    is_in_folder: bool = False
    image_root: str | None = None
    """Where to look for its images, if not in its own folder."""

    def __post_init__(self) -> None:
        self.image_column = self.image_column and ImageColumn(*self.image_column)


@dataclass
class Survey:
    """What has been seen of one source, for `inspect` and for checking the settings."""

    is_quick: bool = False
    """Only the start of each file, and of a large folder, is looked at."""
    is_whole: bool = True
    names: dict[str, None] = field(default_factory=dict)
    """All that a setting can name: columns, the keys of sidecars, and the endings of files."""
    tables: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The columns of each table, by its path."""
    sidecar_keys: dict[str, None] = field(default_factory=dict)
    token: str = field(default_factory=secrets.token_hex)

    def add_sidecar_keys(self, keys: Iterable[str]) -> None:
        if len(self.sidecar_keys) < _MAX_SIDECAR_KEYS:
            self.sidecar_keys |= dict.fromkeys(keys)

    @property
    def all_names(self) -> list[str]:
        return list(self.sidecar_keys | self.names)


@dataclass(frozen=True)
class SourceFile:
    volume: Volume
    path: str
    settings: SourceSettings
    siblings: int = 0
    """How many other files of its kind the source has."""
    notes: Notes = field(default_factory=Notes)
    guesses: Guesses = field(default_factory=Guesses)
    survey: Survey = field(default_factory=Survey)

    @property
    def url(self) -> str:
        return self.volume.url(self.path)

    @property
    def name(self) -> str:
        """For the notes, which hold no path."""
        return self.path.partition("?")[0].rpartition("/")[2]

    def columns(self, names: tuple[str, ...]) -> Columns:
        return columns_of(names, self.settings, self.guesses.image_column)

    def noting(self, notes: Notes) -> Self:
        return replace(self, notes=notes)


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

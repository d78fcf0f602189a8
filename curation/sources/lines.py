"""A text file as numbered lines, and its rows cut into splits that each start with a seek."""

import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice, pairwise
from typing import Any, NamedTuple, TextIO

from pairloom.curation.sources.encoding import BYTE_ORDER_MARK, encoding_of
from pairloom.curation.sources.records import MAX_ROW_LENGTH
from pairloom.curation.sources.splitting import QUICK_ROWS, Piece, SourceFile, rows_per_split
from pairloom.curation.sources.unpacking import is_packed

# A line counts as one more row for each so many characters, which bounds the memory that a split takes.
_CHARACTERS_PER_ROW = 4096
# Planning parses no more of a file than about this, because the driver does it alone.
WALKED_ROWS = 4096
_SKIPPED_CHARACTERS = 1 << 14
_SAMPLE_BYTES = 1 << 16
_QUICK_BYTES = 4 << 20
# A split of a compressed file unpacks all that comes before it, so the total work grows with their number.
MAX_GZIP_SPLITS = 128


class Lines:
    """Any kind of line end reads as a newline. A line over the limit is cut, to one character more than it."""

    def __init__(self, stream: TextIO, number: int) -> None:
        self.stream = stream
        self.number = number
        """Of the line that was read last."""
        self.bulk = 0
        """The further rows that the long lines so far count as."""
        self._returned: deque[str] = deque()

    def __iter__(self) -> Iterator[str]:
        return iter(self.read, "")

    def read(self) -> str:
        self.number += 1
        if self._returned:
            return self._returned.popleft()
        line = rest = self.stream.readline(MAX_ROW_LENGTH + 1)
        while len(rest) > MAX_ROW_LENGTH and not rest.endswith("\n"):
            rest = self.stream.readline(MAX_ROW_LENGTH + 1)
        self.bulk += len(line) // _CHARACTERS_PER_ROW
        # Files that were joined with `cat` have a mark in the middle too.
        return line.removeprefix(BYTE_ORDER_MARK) if len(line) <= MAX_ROW_LENGTH else line

    def skip(self) -> bool:
        """Passes over some lines, unless none is left. No line may be waiting to be read again."""
        text = rest = self.stream.read(_SKIPPED_CHARACTERS)
        length = len(text)
        while rest and not rest.endswith("\n"):
            length += len(rest := self.stream.readline(MAX_ROW_LENGTH))
        count = text.count("\n") + (bool(text) and not text.endswith("\n"))
        self.number += count
        self.bulk += max(0, length // _CHARACTERS_PER_ROW - count)
        return bool(text)

    def take(self, count: int) -> list[str]:
        """Fewer at the end of the file."""
        number, taken = self.number, list(islice(self, count))
        self.number = number + len(taken)
        return taken

    def put_back(self, lines: list[str]) -> None:
        self._returned.extendleft(reversed(lines))
        self.number -= len(lines)

    def mark(self) -> list[Any] | None:
        """Where `opened` can resume; there is no such place while lines are waiting to be read again."""
        return None if self._returned else [str(self.stream.tell()), self.number]


def file_encoding(file: SourceFile) -> str:
    if file.settings.encoding:
        return file.settings.encoding
    with file.volume.open(file.path) as stream:
        # ASCII says nothing, so the sample starts where it ends.
        while (sample := stream.read(_SAMPLE_BYTES)) and sample.isascii():
            if file.survey.is_quick and stream.tell() > _QUICK_BYTES:
                break
        encoding = encoding_of(sample + stream.read(_SAMPLE_BYTES))
    if not encoding.startswith("utf"):
        file.notes.add("encodings", encoding)
    return encoding


@contextmanager
def opened(file: SourceFile, encoding: str, mark: list[Any] | None = None) -> Iterator[Lines]:
    position, number = mark or (0, 0)
    with file.volume.open(file.path) as stream, io.TextIOWrapper(stream, encoding, "replace") as text:
        text.seek(int(position))
        yield Lines(text, number)


@contextmanager
def opened_at(file: SourceFile, address: dict[str, Any]) -> Iterator[Lines]:
    """At the first row of one of the `pieces`. Its last row is the last that begins by line `address["last"]`."""
    with opened(file, address["encoding"], address["mark"]) as lines:
        while lines.number < address["after"]:
            lines.read()
        yield lines


class _Start(NamedTuple):
    weight: int
    rows: int
    mark: list[Any] | None
    after: int
    """The number of the line before it, which may be a little past the mark."""


def pieces(
    file: SourceFile,
    lines: Lines,
    rows: Iterable[object],
    layout: dict[str, Any],
    *,
    holds_images: bool,
    find_row: Callable[[Lines], int | None] | None,
) -> Iterator[Piece]:
    """Walks the first `rows`, which read from `lines`. After those it only counts lines, and takes each for a row.

    From any line on, `find_row` gives the number of a line after which a row must begin. Without it all are walked.
    """
    packed, limit = is_packed(lines.stream.buffer), QUICK_ROWS if file.survey.is_quick else None
    size = due = rows_per_split(0, holds_images=holds_images)
    starts, count = [_Start(0, 0, lines.mark(), lines.number)], 0

    def cut(start: _Start) -> None:
        nonlocal starts, size, due
        starts.append(start)
        if rows_per_split(start.weight, holds_images=holds_images) > size or (packed and len(starts) > MAX_GZIP_SPLITS):
            starts, size = starts[::2], size * 2
        due = starts[-1].weight + size

    for count, _ in enumerate(islice(rows, limit), 1):
        if (weight := count + lines.bulk) >= due and (mark := lines.mark()):
            cut(_Start(weight, count, mark, lines.number))
            if find_row and count >= WALKED_ROWS:
                break
    else:
        find_row = None
    other_lines = lines.number - count
    while find_row and lines.skip():
        if lines.number - other_lines + lines.bulk >= due:
            mark, bulk = lines.mark(), lines.bulk
            if (after := find_row(lines)) is not None:
                cut(_Start(after - other_lines + bulk, after - other_lines, mark, after))
    count = lines.number - other_lines

    file.survey.is_whole &= not file.survey.is_quick or count < QUICK_ROWS
    for start, stop in pairwise([*starts, _Start(0, count, None, lines.number)]):
        if stop.rows > start.rows:
            address = {"mark": start.mark, "after": start.after, "last": stop.after, "is_packed": packed}
            yield Piece(stop.rows - start.rows, layout | address)

"""A text file as numbered lines, and its rows cut into splits that each start with a seek."""

import io
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from pairloom.curation.sources.encoding import BYTE_ORDER_MARK, encoding_of
from pairloom.curation.sources.records import MAX_ROW_LENGTH
from pairloom.curation.sources.splitting import QUICK_ROWS, Piece, SourceFile, rows_per_split
from pairloom.curation.sources.unpacking import is_packed

# A line counts as one more row for each so many characters, which bounds the memory that a split takes.
_CHARACTERS_PER_ROW = 4096
_SAMPLE_BYTES = 1 << 16
_QUICK_BYTES = 4 << 20
# A split of a compressed file unpacks all that comes before it, so the total work grows with their number.
MAX_GZIP_SPLITS = 128


class Lines:
    """Any kind of line end reads as a newline. A line over the limit is cut, to one character more than it."""

    def __init__(self, stream: io.TextIOWrapper, number: int) -> None:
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


def pieces(
    file: SourceFile, lines: Lines, rows: Iterable[object], layout: dict[str, Any], *, holds_images: bool
) -> Iterator[Piece]:
    """Walks `rows`, which reads from `lines`: only the parser itself knows where a quoted value ends."""
    packed = is_packed(lines.stream.buffer)
    size = due = rows_per_split(0, holds_images=holds_images)
    marks, count = [(0, 0, lines.mark())], 0
    for count, _ in enumerate(islice(rows, QUICK_ROWS) if file.survey.is_quick else rows, 1):
        if (weight := count + lines.bulk) >= due and (mark := lines.mark()):
            marks.append((weight, count, mark))
            if rows_per_split(weight, holds_images=holds_images) > size or (packed and len(marks) > MAX_GZIP_SPLITS):
                marks, size = marks[::2], size * 2
            due = marks[-1][0] + size
    file.survey.is_whole &= not file.survey.is_quick or count < QUICK_ROWS
    for (_, start, mark), (_, stop, _) in zip(marks, [*marks[1:], (0, count, None)], strict=True):
        if stop > start:
            yield Piece(stop - start, layout | {"mark": mark, "rows": stop - start, "is_packed": packed})

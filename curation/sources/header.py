"""Finding a table's header below titles and notes, or its columns when it has no header."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from pairloom.curation.sources.columns import columns_of
from pairloom.curation.sources.guessing import NoImageColumn
from pairloom.curation.sources.image_cells import WEB_URL, has_image_suffix
from pairloom.curation.sources.settings import SourceSettings
from pairloom.curation.sources.splitting import SourceFile

SAMPLE_ROWS = 50
_MAX_WORDS_IN_NAME = 5
_ADDRESS = re.compile(r"[a-z][a-z0-9+.-]*://", re.IGNORECASE)

Grid = Sequence[Sequence[str]]


class Header(NamedTuple):
    names: list[str]
    skip: int
    """How many rows come before the first row of data."""
    evidence: int
    """How many of the first rows have an address or an image's name in the image column."""

    def cells(self, grid: Grid) -> list[dict[str, str]]:
        return [dict(zip(self.names, row, strict=False)) for row in grid[self.skip :]]


def names_an_image(cell: str) -> bool:
    cell = cell.strip(' "\n').lstrip("[{'\"")
    return bool(_ADDRESS.match(cell)) or (has_image_suffix(cell) and "://" not in cell and "\t" not in cell)


def named_header(grid: Grid, settings: SourceSettings) -> Header | None:
    """The row that names an image column. Of several, the one with most images below it, then the fullest."""
    headers = []
    has_images = any("://" in cell or names_an_image(cell) for row in grid for cell in row)
    for index, cells in enumerate(grid):
        names = _distinct(cells)
        reference = columns_of(tuple(names), settings).reference
        if reference and not any(map(names_an_image, cells)):
            position = names.index(reference)
            listed = [n for n, row in enumerate(grid) if len(row) > position and names_an_image(row[position])]
            below = sum(number > index for number in listed)
            above = sum(any(map(names_an_image, row)) for row in grid[:index])
            # In a list without a header, a caption may well be "photo" or "image".
            if above <= below and (below or index == 0 or not has_images):
                # Joined files can have data above their first header.
                headers.append(Header(names, min([index + 1, *listed]), below))
    return max(headers, key=lambda header: (header.evidence, len(header.names)), default=None)


def inferred_header(grid: Grid) -> Header | None:
    """For a table whose names are all unknown, or that starts with data, as Conceptual Captions does."""
    rows = [row for row in grid if any(row)]
    if not rows:
        return None
    width = Counter(map(len, rows)).most_common(1)[0][0]
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))
    counts = [sum(map(names_an_image, column)) for column in columns]
    image = counts.index(max(counts))
    above = takewhile(lambda index: not any(map(names_an_image, grid[index])), range(len(grid)))
    full = [index for index in above if sum(map(bool, grid[index])) >= max(sum(map(any, columns)), 2)]
    if full and counts[image]:
        index = max(reversed(full), key=lambda index: sum(map(bool, grid[index])))
        if all(len(cell.split()) <= _MAX_WORDS_IN_NAME for cell in grid[index]):
            return Header(_distinct(grid[index]), index + 1, counts[image])
    # One column is a list of URLs whatever else is in it.
    is_list = width == 1 and any(_ADDRESS.match(cell) for cell in columns[0])
    if not is_list and (width == 1 or 2 * counts[image] <= len(rows) or full):
        return None
    names = [f"column{position}" for position in range(1, width + 1)]
    names[image] = "url" if is_list or any(WEB_URL.match(cell) for cell in columns[image]) else "image"
    letters = {position: sum(map(str.isalpha, "".join(columns[position]))) for position in range(width) if width > 1}
    if texts := [position for position in letters if letters[position] and 2 * counts[position] <= len(rows)]:
        names[max(texts, key=letters.__getitem__)] = "text"
    return Header(names, 0, counts[image])


def required_header(header: Header | None, grid: Grid, file: SourceFile) -> Header:
    if header is None:
        raise NoImageColumn(max(grid, key=lambda row: sum(map(bool, row)), default=[]), file)
    if not header.skip and len(header.names) > 1:
        file.notes.add("headerless_tables", file.name)
    return header


def _distinct(cells: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for position, cell in enumerate(cells, 1):
        name = cell.strip()
        names[name if name and name not in names else f"{name or 'column'}{position}"] = None
    filled = max((position for position, cell in enumerate(cells, 1) if cell.strip()), default=0)
    return list(names)[:filled]

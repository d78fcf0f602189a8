"""Whether the lines of a text file are several captions, or one that was wrapped."""

import re
from itertools import pairwise
from statistics import median

from pairloom.curation.text.words import UNSPACED, word_count

# More lines than this, some of a word or two, are a transcript of the print in a picture.
_MANY_LINES = 10
# Nobody wraps a text at fewer columns.
_LEAST_WIDTH, _USUAL_WIDTH = 36, 60
_SENTENCE_END = re.compile(r"[.!?…。！？।؟][\"'”’»)」]*$")
_SECOND_SENTENCE = re.compile(r"\w\w[.!?] +[A-Z]|[。！？].")
_DANGLING = re.compile(r"(?:[,;，、]|\w-|\b(?:a|an|the|and|or|of|its|their|und|der|die|das|eine[mnr]?|et|de|la|le))$")
_OUTLINE = re.compile(r"^[-*•#] |[:：]$")


def captions_in(text: str) -> list[str]:
    lines = [line.strip() for line in text.splitlines()]
    filled = list(filter(None, lines))
    if len(filled) < 2 or any(map(_OUTLINE.search, filled)):
        return [text]
    words = list(map(word_count, filled))
    is_word_list = median(words) < 2 or (len(filled) > _MANY_LINES and min(words) < 2)
    has_paragraphs = len(filled) < len(lines) and any(map(_SECOND_SENTENCE.search, filled))
    return [text] if is_word_list or has_paragraphs or _is_wrapped(filled) else filled


def _is_wrapped(lines: list[str]) -> bool:
    """Whether most line breaks fall inside a sentence. Crowd workers leave out capitals and full stops now and then."""
    width, is_closed = max(map(_columns, lines)), bool(_SENTENCE_END.search(lines[-1]))
    breaks = list(pairwise(lines))
    full = [_columns(f"{line} {_first_word(below)}") > width >= _LEAST_WIDTH for line, below in breaks]
    is_filled = all(full) and (is_closed or (len(breaks) > 1 and width >= _USUAL_WIDTH))
    is_prose = is_closed or lines[0][0].isupper()
    inside = sum(
        not _SENTENCE_END.search(line)
        and bool(is_filled or _DANGLING.search(line) or (is_prose and below[0].islower()))
        for line, below in breaks
    )
    return 2 * inside > len(breaks) or (inside > 0 and (len(breaks) <= 2 or is_filled))


def _columns(line: str) -> int:
    return len(line) + sum(map(len, UNSPACED.findall(line)))


def _first_word(line: str) -> str:
    return line[0] if UNSPACED.match(line) else line.split()[0]

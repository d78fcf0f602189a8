"""Counting words, fairly to the scripts that are written without spaces."""

import math
import re

import pyarrow as pa
import pyarrow.compute as pc

# Each with roughly the characters that a word takes.
_UNSPACED_SCRIPTS = {
    "\u3400-\u9fff\U00020000-\U0003134f": 1.5,
    "\u3041-\u30ff": 3,
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff": 4,
}
_RUNS = [(re.compile(f"[{script}]+"), length) for script, length in _UNSPACED_SCRIPTS.items()]
UNSPACED = re.compile(f"[{''.join(_UNSPACED_SCRIPTS)}]+")


def word_count(text: str) -> int:
    """Estimated from the number of characters where a script has no spaces."""
    count = 0
    for script, characters_per_word in _RUNS:
        count += sum(math.ceil(len(run) / characters_per_word) for run in script.findall(text))
        text = script.sub(" ", text)
    return count + len([word for word in text.split() if word.isalnum() or any(map(str.isalnum, word))])


def word_counts(texts: pa.Array) -> pa.Array:
    """The same for a column. Plain ASCII, which is most of the web's text, stays in Arrow."""
    words = pc.ascii_trim_whitespace(pc.replace_substring_regex(texts, r"[^0-9A-Za-z ]+", ""))
    counts = pc.if_else(pc.equal(words, ""), 0, pc.list_value_length(pc.ascii_split_whitespace(words)))
    others = pc.invert(pc.ascii_is_printable(texts)).fill_null(False)
    return pc.replace_with_mask(
        counts, others, pa.array(map(word_count, texts.filter(others).to_pylist()), counts.type)
    )

"""MetaCLIP's balancing: keep all pairs of a rare concept, and a capped number of a common one."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping

import ahocorasick
import numpy as np
import pyarrow as pa

from pairloom.curation.dataset.verdicts import has_reached, is_live, turned_away
from pairloom.curation.text.words import UNSPACED

_PUNCTUATION = re.compile(r"[\s!-/:-@\[-`{-~\u00a1\u00ab\u00bb\u00bf\u0964\u2000-\u206f\u3000-\u3004\uff01-\uff0f]+")


class Concepts:
    """Finds whole words and phrases, whatever their case; in scripts without spaces, any run of characters."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._automaton = ahocorasick.Automaton()
        for entry in entries:
            if concept := _spaced(entry).strip():
                before, after = ("" if UNSPACED.match(edge) else " " for edge in (concept[0], concept[-1]))
                self._automaton.add_word(before + concept + after, concept)
        self._automaton.make_automaton()

    def __len__(self) -> int:
        return len(self._automaton)

    def named_in(self, text: str) -> set[str]:
        return {concept for _, concept in self._automaton.iter(_spaced(text))}


def _spaced(text: str) -> str:
    return _PUNCTUATION.sub(" ", " " + UNSPACED.sub(r" \g<0> ", text.casefold()) + " ")


def concept_counts(pairs: pa.Table, concepts: Concepts) -> pa.Table:
    live = pairs.filter(has_reached(pairs, "common_concept"))
    texts = zip(live["lang"].to_pylist(), live["text"].to_pylist(), strict=True)
    counts = Counter((lang, concept) for lang, text in texts if text for concept in concepts.named_in(text))
    schema = pa.schema([("lang", pa.string()), ("name", pa.string()), ("count", pa.int64())])
    return pa.Table.from_pylist([dict(zip(schema.names, (*key, n), strict=True)) for key, n in counts.items()], schema)


def keep_chances(counts: Mapping[str, Mapping[str, int]], cap: int) -> dict[str, dict[str, float]]:
    """By language, for the concepts over its cap."""
    caps = dict.fromkeys(counts, cap)
    english = np.array(list(counts.get("en", {}).values()))
    # Without English concepts on both sides of the cap, there is no share to carry over.
    if len(english) and 0 < (tail_share := english[english <= cap].sum() / english.sum()) < 1:
        for lang in counts.keys() - {"en"}:
            ordered = np.sort(list(counts[lang].values()))
            caps[lang] = int(ordered[np.abs(ordered.cumsum() / ordered.sum() - tail_share).argmin()])
    return {
        lang: {concept: caps[lang] / count for concept, count in by_concept.items() if count > caps[lang]}
        for lang, by_concept in counts.items()
    }


def balanced(pairs: pa.Table, concepts: Concepts, chances: Mapping[str, Mapping[str, float]]) -> pa.Table:
    unmatched, drawn_out = np.zeros((2, len(pairs)), bool)
    samples, texts, langs = (pairs[name].to_pylist() for name in ("sample", "text", "lang"))
    for row in np.flatnonzero(is_live(pairs)):
        named = concepts.named_in(texts[row] or "")
        unmatched[row] = not named
        chance = 1 - math.prod(1 - chances.get(langs[row], {}).get(concept, 1) for concept in sorted(named))
        # Drawn from the pair itself, so that it comes out the same on any worker and in any version.
        draw = hashlib.sha256(f"{samples[row]}{(texts[row] or '').casefold()}".encode()).digest()
        drawn_out[row] = int.from_bytes(draw[:6]) / 2**48 >= chance
    return turned_away(turned_away(pairs, pa.array(unmatched), "no_concept"), pa.array(drawn_out), "common_concept")

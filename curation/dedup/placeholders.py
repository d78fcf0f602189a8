"""Tells "image not available" from a popular photo: its captions have nothing in common."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from pairloom.curation.text.words import UNSPACED

MIN_ORIGINS = 10
MAX_AGREEMENT = 0.08

_WORD = re.compile(r"[^\s\d!-/:-@\[-`{-~\u2000-\u206f\u3000-\u303f\uff00-\uff20]{3,}")
# Captions share these whatever they describe. A word missing here only makes a picture likelier to be kept.
_EMPTY = frozenset(
    """the and with for from that this are its his her their near over into while two new
    photo photos picture image stock caption item product
    der die das und ein eine einem einen einer mit auf von für den dem sich foto bild
    les des une dans sur avec pour los las del una con por para que della che com uma het een van
    一个 一只 一名 一群 两个 正在""".split()  # noqa: SIM905
)


def is_placeholder(origins: Sequence[str], texts: Sequence[str | None], langs: Sequence[str]) -> bool:
    if len(origins) < MIN_ORIGINS:
        return False
    # Translations share no words, so only one language's captions are compared.
    by_language: dict[str, dict[str, set[str]]] = {}
    for origin, text, lang in zip(origins, texts, langs, strict=True):
        if text and (words := _words(text)):
            by_language.setdefault(lang, {}).setdefault(origin, set()).update(words)
    captions = max(by_language.values(), key=len, default={})
    return len(captions) >= MIN_ORIGINS and agreement(list(captions.values())) < MAX_AGREEMENT


def agreement(word_sets: Sequence[set[str]]) -> float:
    """The mean cosine over all pairs of sets, in linear time."""
    total: Counter[str] = Counter()
    for words in word_sets:
        total.update(dict.fromkeys(words, len(words) ** -0.5))
    count = len(word_sets)
    return (math.fsum(weight * weight for weight in total.values()) - count) / (count * (count - 1))


def _words(text: str) -> set[str]:
    character_pairs = {run[start : start + 2] for run in UNSPACED.findall(text) for start in range(len(run) - 1)}
    return (character_pairs | set(_WORD.findall(UNSPACED.sub(" ", text.casefold())))) - _EMPTY

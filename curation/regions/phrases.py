"""The n-grams of a text that could name a thing in its picture: its noun phrases, with and without adjectives."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

MAX_QUERIES = 300
MAX_WORDS = 6
# When several queries fit one box, these shares of their scores are compared: the author's full words win a near tie.
_WHOLE, _NOUNS_ALONE, _PLURAL, _CATEGORY = 1.0, 0.7, 0.6, 0.3
_WORD = re.compile(r"[^\W_]+(?:-[^\W_]+)*|['’]s\b|\S")
# One letter for each word, so that the grammar can be written as regular expressions. `a` and `t` are articles,
# `q` numerals and other determiners, `J` adjectives, `N` and `S` singular and plural nouns, `G` participles,
# `V` plain verbs, `Z` verbs in -s, `i` prepositions and `&` conjunctions.
_LETTERS = {
    word_or_tag: letter
    for letter, members in {
        "a": "a an",
        "t": "the",
        "&": "and",
        ",": ",",
        "-": "is are be has have do does that",
        "q": "DT CD PRP$ 's ’s other several many few various different multiple",
        "J": "JJ JJR JJS",
        "N": "NN NNP FW",
        "S": "NNS NNPS",
        "G": "VBG VBN VBD",
        "V": "VB VBP",
        "Z": "VBZ",
        "i": "IN",
    }.items()
    for word_or_tag in members.split()
}
# The tagger gives each word its commonest role. Where that cannot be right, these put it right, in order.
_REPAIRS = (
    (r"([atqJi]|^)V", r"\1N"),  # a sink, with stop signs
    (r"([tqJ])Z", r"\1S"),  # two bears
    (r"([at])G(?=J*[NS])", r"\1J"),  # a parked car
    (r"([at])GG(?=[NS])", r"\1JJ"),  # a cluttered living room
    (r"JG(?=[NS])", "JJ"),  # a long folding table
    (r"((?:^|[^&])[at]J*N)V", r"\1N"),  # a teddy bear, but not: a boy and a girl sit
    (r"(aJ*)S(?=N)", r"\1N"),  # a sports car
    (r"(aJ*N+)S", r"\1Z"),  # a man rides
    (r"([NS])[NS](?=[at])", r"\1V"),  # man rides a horse
    (r"S[NS]", "SV"),  # people ride
    (r"(aJ*)J(?![JNS&,])", r"\1N"),  # an orange
)
_NOUN_PHRASE = re.compile(r"(?P<article>[at]?)(?:J(?:[&,]?J)*)?(?P<nouns>N*[NS])")
# Nouns for the picture itself, for places in it and for amounts.
_NOT_THINGS = re.compile(
    "(image|photo|photograph|picture|pic|shot|stock|vector|illustration|thumbnail|wallpaper|view|scene|close|closeup|"
    "close-up|background|foreground|front|back|top|bottom|side|middle|center|centre|corner|edge|end|left|right|"
    "distance|area|group|couple|pair|bunch|lot|number|variety|kind|type|set|row|herd|flock|crowd|piece|day|night|"
    "time|way|thing|something|item|object|jpg|jpeg|png|gif)s?"
)


class Query(NamedTuple):
    phrase: str
    """What a box is called."""
    words: str
    """What the detector is asked."""
    preference: float


def is_readable(text: Mapping[str, Any]) -> bool:
    """The detectors know English alone. A text too short to have a language is tried if it is spelled like English."""
    return text["lang"] == "en" or (text["lang"] == "und" and text["text"].isascii())


def text_queries(texts: Iterable[Mapping[str, Any]]) -> list[Query]:
    """For one sample's captions, each with a `text` and a `lang`."""
    queries: dict[str, Query] = {}
    for text in filter(is_readable, texts):
        for query in _noun_phrases(text["text"]):
            if query.words not in queries or query.preference > queries[query.words].preference:
                queries[query.words] = query
    return list(queries.values())[:MAX_QUERIES]


def category_queries(names: Iterable[str]) -> list[Query]:
    return [Query(name, name.lower(), _CATEGORY) for name in dict.fromkeys(names)]


def _noun_phrases(text: str) -> Iterator[Query]:
    text = text.lower()
    spans = [word.span() for word in _WORD.finditer(text)]
    words = [text[start:stop] for start, stop in spans]

    def ngram(first: int, stop: int) -> str:
        return text[spans[first][0] : spans[stop - 1][1]]

    for found in _NOUN_PHRASE.finditer(_letters(words)):
        first, nouns, stop = found.end("article"), found.start("nouns"), found.end()
        if _NOT_THINGS.fullmatch(words[stop - 1]) or stop - nouns > MAX_WORDS:
            continue
        share = _PLURAL if found[0].endswith("S") else 1
        if stop - first <= MAX_WORDS:
            yield Query(ngram(found.start(), stop), ngram(first, stop), _WHOLE * share)
        if nouns > first:
            yield Query(ngram(nouns, stop), ngram(nouns, stop), _NOUNS_ALONE * share)


def _letters(words: list[str]) -> str:
    from textblob.en import parser  # Slow to import, and the report needs only `is_readable`.

    letters = "".join(_letter(word, tag) for word, tag in parser.find_tags(words))
    for pattern, replacement in _REPAIRS:
        letters = re.sub(pattern, replacement, letters)
    return letters


def _letter(word: str, tag: str) -> str:
    if word[0].isdigit():
        return "q"
    # The tagger takes what it does not know for a noun, even an emoji or a stray letter.
    return _LETTERS.get(word) or (_LETTERS.get(tag, "-") if len(word) > 1 else "-")

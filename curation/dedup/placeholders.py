"""Tells "image not available" from a popular photo: its captions have nothing in common."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.tables import run_numbers, with_columns
from pairloom.curation.dataset.verdicts import is_live, turned_away
from pairloom.curation.dedup.reviews import PlaceholderReview, signature
from pairloom.curation.text.words import UNSPACED

REASON, SUSPECT = "placeholder", "placeholder_suspect"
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


Row = dict[str, Any]


@dataclass(frozen=True)
class PlaceholderRule:
    """A guess may keep a new picture out, but only a person may take a published one away."""

    guess: bool
    reviews: Mapping[str, PlaceholderReview]
    published: Callable[[str], Sequence[Row]]
    """A sample's ledger rows in the previous version. It is asked only about those that look like placeholders."""

    def apply(self, pairs: pa.Table) -> pa.Table:
        """Takes pairs that are ordered by sample, the survivor's first. The order stays."""
        reviewed, groups = pa.array(self.reviews.keys(), pa.string()), run_numbers(pairs["sample"])
        sizes = np.bincount(groups)
        is_reviewed = pc.or_(pc.is_in(pairs["key"], reviewed), pc.is_in(pairs["sample"], reviewed)).to_numpy()
        worth_judging = (is_reviewed | (self.guess & (sizes[groups] >= MIN_ORIGINS))) & is_live(pairs).to_numpy()
        facts, starts = pairs.select(["sample", "key", "origin", "text", "lang", "detail"]), sizes.cumsum() - sizes
        verdicts: dict[int, tuple[str, str | None]] = {}
        for group in np.unique(groups[worth_judging]):
            rows = facts.slice(starts[group], sizes[group]).to_pylist()
            verdicts |= {int(starts[group]) + row: verdict for row, verdict in self._verdicts(rows).items()}
        if not verdicts:
            return pairs
        columns = zip(*(verdicts.get(row, (None, None)) for row in range(len(pairs))), strict=True)
        reasons, details = (pa.array(column, pa.string()) for column in columns)
        return turned_away(
            with_columns(pairs, detail=pc.coalesce(details, pairs["detail"])), reasons.is_valid(), reasons
        )

    def _verdicts(self, rows: Sequence[Row]) -> dict[int, tuple[str, str | None]]:
        """For those of one sample's pairs that must go, the reason and any new evidence."""
        sample = rows[0]["sample"]
        if reviews := [self.reviews[key] for key in {sample, *(row["key"] for row in rows)} if key in self.reviews]:
            latest = max(reviews, key=lambda review: review.when)
            return {} if latest.keep else dict.fromkeys(range(len(rows)), (REASON, json.dumps(signature(latest))))
        if not is_placeholder(*([row[name] for row in rows] for name in ("origin", "text", "lang"))):
            return {}
        if not (published := self.published(sample)):
            return dict.fromkeys(range(len(rows)), (REASON, None))
        late = _late_origins(rows, published)
        return {
            number: (SUSPECT, json.dumps({"sample": sample} | json.loads(row["detail"] or "{}")))
            for number, row in enumerate(rows)
            if row["origin"] in late
        }


def judged_key(row: Row) -> str:
    """Late pairs of a published sample are judged by that sample, whichever copy they came with."""
    if row["reason"] == SUSPECT:
        return json.loads(row["detail"])["sample"]
    return row.get("sample") or row["key"]


def _late_origins(rows: Sequence[Row], published: Sequence[Row]) -> set[str]:
    """Those that would add a text. A published origin may correct its text, and a published text may move."""
    origins = {row["origin"] for row in published}
    texts = {None, *(row["text"] for row in published), *(row["text"] for row in rows if row["origin"] in origins)}
    late = {row["origin"] for row in rows if row["text"] not in texts}
    # The sample stays even if all of its rows have changed.
    return late if any(row["origin"] not in late for row in rows) else _late_origins(rows, rows[:1])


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

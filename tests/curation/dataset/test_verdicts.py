import random

import pyarrow as pa
import pytest

from pairloom.curation.dataset.schemas import PAIRS
from pairloom.curation.dataset.verdicts import settle, turned_away
from pairloom.curation.dedup.exact import gather_texts

CAP = 3


def random_pairs(rng):
    pairs = []
    for sample in map(str, range(rng.randrange(12))):
        for key in [sample, *rng.choices([sample, sample, f"near-{sample}"], k=rng.choice([0, 0, 1, 8]))]:
            text = rng.choice([None, "a", "A", "b", "c", "d", "e"])
            about = {"origin": f"{key}-{rng.randrange(2)}", "ocr": "read" if int(sample) % 3 == 0 else None}
            pairs.append(
                {"sample": sample, "key": key, "text": text, "reason": None if key == sample else "near"} | about
            )
    pairs += [{"verdict": "failed", "reason": "broken", "origin": "x", "text": "a"}] * rng.randrange(1, 4)
    rng.shuffle(pairs)
    return [dict.fromkeys(PAIRS.names) | pair | {"position": position} for position, pair in enumerate(pairs)]


def one_by_one(pairs, filtered):
    fates, texts = {pair["position"]: ("failed", "broken", None) for pair in pairs}, {}
    for sample in sorted({pair["sample"] for pair in pairs} - {None}):
        group = sorted((pair for pair in pairs if pair["sample"] == sample), key=lambda pair: pair["key"] != sample)
        within_cap = list(dict.fromkeys(pair["text"].lower() for pair in group if pair["text"]))[:CAP]
        fates |= {pair["position"]: ("dropped", "filtered", None) for pair in group}
        live, taken = [pair for pair in group if pair["position"] not in filtered], {}
        for pair in live:
            spelling = pair["text"] and pair["text"].lower()
            if pair["key"] != sample:
                fate = "merged", "near"
            elif pair["origin"] != live[0]["origin"]:
                fate = "merged", "exact_duplicate"
            else:
                fate = ("merged", "repeated_pair") if spelling in taken else ("kept", None)
            fates[pair["position"]] = (*fate, sample)
            if spelling in within_cap:
                taken.setdefault(spelling, pair["text"])
        if live:
            texts[sample] = [*taken.values(), *filter(None, [group[0]["ocr"]])]
    return list(fates.values()), texts


@pytest.mark.parametrize("seed", range(40))
def test_verdicts_equal_those_given_one_by_one(seed):
    rng = random.Random(seed)
    pairs = random_pairs(rng)
    filtered = {pair["position"] for pair in pairs if rng.random() < 0.3}
    gathered = gather_texts(pa.Table.from_pylist(pairs, PAIRS), CAP)
    mask = pa.array([position in filtered for position in gathered["position"].to_pylist()])
    settled, survivors = settle(turned_away(gathered, mask, "filtered"))
    fates, texts = one_by_one(pairs, filtered)
    assert [(pair["verdict"], pair["reason"], pair["sample"]) for pair in settled.to_pylist()] == fates
    assert {row["key"]: [text["text"] for text in row["texts"]] for row in survivors.to_pylist()} == texts

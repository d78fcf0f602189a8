"""The last word on each pair, and the samples that remain."""

from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.filters.rules import is_live
from pairloom.curation.tables import runs, with_columns


class Settled(NamedTuple):
    pairs: pa.Table
    """In input order, with their final verdicts."""
    survivors: pa.Table
    """For each sample, the pair whose image is published."""
    texts: list[list[dict[str, Any]]]


def settle(pairs: pa.Table) -> Settled:
    """Takes pairs as `gather_texts` ordered them."""
    names = ("sample", "key", "origin", "text", "lang", "kind", "score", "text_index", "ocr", "ocr_lang")
    samples, keys, origins, texts, langs, kinds, scores, numbers, ocrs, ocr_langs = (
        pairs[n].to_pylist() for n in names
    )
    verdicts, reasons, issues = (pairs[name].to_pylist() for name in ("verdict", "reason", "text_issue"))
    survivors, sample_texts = [], []
    for rows in runs(pairs["sample"]):
        live = [row for row in rows if verdicts[row] is None]
        if not live:
            continue
        # The pixels are the first row's even if a filter has dropped its text.
        survivor = live[0] if keys[live[0]] == samples[live[0]] else rows.start
        taken: dict[int, dict[str, Any]] = {}
        for row in live:
            number = numbers[row]
            if keys[row] != keys[survivor]:
                verdicts[row] = "merged"
            elif origins[row] != origins[survivor]:
                verdicts[row], reasons[row] = "merged", "exact_duplicate"
            elif number in taken:
                verdicts[row], reasons[row] = "merged", "repeated_pair"
            else:
                verdicts[row] = "kept"
            if number is not None:
                text = {"text": texts[row], "lang": langs[row], "kind": kinds[row], "score": scores[row]}
                taken.setdefault(number, text)
            elif texts[row] is not None:
                issues[row] = "over_text_cap"
        read = [{"text": ocrs[survivor], "lang": ocr_langs[survivor], "kind": "ocr", "score": None}]
        survivors.append(survivor)
        sample_texts.append([*taken.values(), *(read if ocrs[survivor] else [])])
    settled = with_columns(
        pairs,
        sample=pc.if_else(is_live(pairs), pairs["sample"], None),
        verdict=verdicts,
        reason=reasons,
        text_issue=issues,
    )
    return Settled(settled.sort_by("position"), pairs.take(pa.array(survivors, pa.int64())), sample_texts)

"""From a raw caption to the text that is published, or the reason why none is."""

from typing import NamedTuple

import pycld2

from pairloom.curation.sources.records import Caption
from pairloom.curation.text.settings import TextSettings


class CleanText(NamedTuple):
    text: str | None
    lang: str
    issue: str | None


def clean(caption: Caption, page_lang: str | None, settings: TextSettings) -> CleanText:
    text = " ".join("".join(c if c.isprintable() else " " for c in caption.text).split())
    if len(text) < settings.min_length:
        return CleanText(None, "und", "too_short")
    if len(text) > settings.max_length:
        return CleanText(None, "und", "too_long")
    lang = caption.lang or pycld2.detect(text, bestEffort=True, isPlainText=True)[2][0][1]
    return CleanText(text, "und" if lang == "un" else lang.split("-")[0].lower(), None)

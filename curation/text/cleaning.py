"""From a raw caption to the text that is published, or the reason why none is."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from pairloom.curation.text.boilerplate import emptiness, without_extension
from pairloom.curation.text.captions import Caption
from pairloom.curation.text.contacts import EMAIL_MASK, PHONE_MASK, masked
from pairloom.curation.text.language import UNDETERMINED, identify, language_code, usual_language
from pairloom.curation.text.mending import LOST_CHARACTER, mend
from pairloom.curation.text.settings import TextSettings

# Markup and entities can make a text this many times longer than what it says.
_MAX_INFLATION = 10
JUDGED_LENGTH = 300
_LETTER = re.compile(r"[^\W\d_]")
# Where a language model is to see the image, or the end of a part: `<image>`, `<|eoc|>`, `<__dj__image>`.
_MODEL_TOKEN = re.compile(r"<\|[\w-]{1,40}\|>|</?__\w{1,40}>|</?image(?:[_ -]?\d{1,3})?>")
_WIDE = re.compile("[\u3041-\u30ff\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0003134f]")


class CleanText(NamedTuple):
    text: str | None
    lang: str
    issue: str | None
    """Why `text` is None."""


def clean(caption: Caption, page_lang: str | None, settings: TextSettings) -> CleanText:
    given = language_code(caption.lang)
    if caption.kind != "ocr" and len(caption.text) > _MAX_INFLATION * settings.max_length:
        return CleanText(None, given or UNDETERMINED, "too_long")
    text = mend(_MODEL_TOKEN.sub(" ", caption.text) if "<" in caption.text else caption.text)
    if settings.drop_boilerplate:
        text = without_extension(text)
    words = text
    if settings.mask_contacts and (text := masked(text)) != words:
        words = text.replace(EMAIL_MASK, "").replace(PHONE_MASK, "")
    issue = _issue(text, words, caption.kind, settings)
    # A text that fails only on length has a language, so that keep rates can be compared between languages.
    has_language = issue in (None, "too_short", "too_long")
    lang = given or (identify(words, page_lang, caption.lang_hint) if has_language else UNDETERMINED)
    return CleanText(None if issue else text, lang, issue)


def language_hint(captions: Iterable[Caption]) -> str | None:
    """For `Caption.lang_hint`: what these captions are written in, judged by those that state no language."""
    texts = (mend(caption.text[:JUDGED_LENGTH]) for caption in captions if not language_code(caption.lang))
    return usual_language(text for text in texts if not emptiness(text))


def _issue(text: str, words: str, kind: str, settings: TextSettings) -> str | None:
    """`words` is the text without its masks."""
    if not text:
        return "empty"
    if LOST_CHARACTER in text:
        return "broken_encoding"
    # A class may well be called "logo", and a sign may well read "24".
    if settings.drop_boilerplate and kind not in ("label", "ocr"):
        if reason := emptiness(text):
            return reason
        if not _LETTER.search(words):
            return "no_words"
    if kind != "ocr" and len(text) > settings.max_length:
        return "too_long"
    if len(text) < settings.min_length and len(text) + len(_WIDE.findall(text)) < settings.min_length:
        return "too_short"
    return None

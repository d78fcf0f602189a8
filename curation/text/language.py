"""The language of a caption, as an ISO 639 code."""

import re
import unicodedata
from functools import lru_cache

import pycld2

UNDETERMINED = "und"
# One code for each language, or a filter would miss some of its texts. CLD2 and many pages use withdrawn ones.
_USUAL = {"iw": "he", "jw": "jv", "in": "id", "ji": "yi", "mo": "ro", "cmn": "zh", "nb": "no", "fil": "tl"}
_AS_CLD2 = {"he": "iw", "jv": "jw"}
_NOT_LANGUAGES = frozenset({"un", "xx", "zzp", "und", "mul", "zxx", "mis", "nan"})
_BY_NAME = {name.lower(): code for name, code in pycld2.LANGUAGES}
_DETECTABLE = frozenset(_BY_NAME[name.lower()] for name in pycld2.DETECTED_LANGUAGES)
_HAN = re.compile("[\u3400-\u9fff]")
_KANA = re.compile("[\u3041-\u30fa\uff66-\uff9d]")
_LATIN = re.compile("[ -\u024f\u1e00-\u1eff\u2000-\u2bff]*")
_NOT_IN_LATIN = frozenset(
    re.findall(
        r"\w+",
        "am ar as be bg bn bo dv el fa gu he hi hy ja ka kk km kn ko ky lo mk ml mn mr my ne or pa ps ru sa sd si ta "
        "te tg th ti tt ug uk ur yi yue zh",
    )
)
_ONE_OR_TWO_WORDS = re.compile(r"[!-~]+( [!-~]+)?")


@lru_cache(maxsize=4096)
def language_code(tag: str | None) -> str | None:
    """`en-US`, `eng_Latn` and `English` are all `en`. None for what names no language."""
    if not tag:
        return None
    tag = unicodedata.normalize("NFKC", tag).strip().lower()
    # `ga` is Irish, although a language is called Ga.
    code = re.split(r"[-_,;. ]", _BY_NAME.get(tag, tag) if len(tag) > 2 else tag)[0]
    code = _USUAL.get(code, code)
    if code in _NOT_LANGUAGES or not re.fullmatch("[a-z]{2,3}", code):
        return None
    if code in _DETECTABLE:
        return code
    import langcodes  # Slow to import, and seldom needed.

    if not langcodes.tag_is_valid(code):
        return None
    code = langcodes.Language.get(code).prefer_macrolanguage().language or code
    return _USUAL.get(code, code)


def identify(text: str, page_lang: str | None) -> str:
    """A text that is long and clear enough speaks for itself; for any other, the page's language tips the scale."""
    page = language_code(page_lang)
    if page:
        found = _on_page(text, page)
    elif _ONE_OR_TWO_WORDS.fullmatch(text):
        # With so little to go on CLD2 picks any language at all, and most such texts are English.
        found = _detect(text, bestEffort=True, hintLanguage="en")
    else:
        found = _detect(text, bestEffort=True)
    if found in ("zh", "ja") and not _KANA.search(text):
        return page if page in ("zh", "ja") else _of_han(text)
    return found or UNDETERMINED


def _on_page(text: str, page: str) -> str | None:
    hint = _AS_CLD2.get(page, page)
    found = _detect(text, bestEffort=True, **({"hintLanguage": hint} if hint in _DETECTABLE else {}))
    if found == language_code(hint):
        return page
    # Only CLD2's certainty, or another alphabet, outweighs the page.
    same_alphabet = page not in _NOT_IN_LATIN and _LATIN.fullmatch(text)
    return _detect(text) or (page if same_alphabet else found)


def _detect(text: str, **options: object) -> str | None:
    try:
        return language_code(pycld2.detect(text, isPlainText=True, **options)[2][0][1])
    except pycld2.error:  # It refuses code points that were unassigned when it was written.
        return None


def _of_han(text: str) -> str:
    """CLD2 takes much short Chinese for Japanese. Without kana, it takes a character that only Japan uses."""
    han = "".join(_HAN.findall(text))
    fits = {charset: len(han.encode(charset, "ignore")) == 2 * len(han) for charset in ("gb2312", "big5", "shift_jis")}
    return "ja" if fits["shift_jis"] and not (fits["gb2312"] or fits["big5"]) else "zh"

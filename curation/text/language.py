"""The language of a caption, as an ISO 639 code."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache

import pycld2

from pairloom.curation.text.words import word_count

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
_WORD = re.compile(r"[^\s\d!-&(-@\[-`{-~]{2,}")
# Up to this many words, CLD2 is often sure and wrong: "Hoodie - Grey, Large" is Dutch to it.
_SHORT_WORDS = 3
# With fewer words than this to go on, a column in ASCII leans to English as a single text does.
_FEW_WORDS = 12
_FEW_TEXTS = 7
_MOST = 0.6
_MAX_POOLED_WORDS = 2000
# A column is mixed if one other language has this share of its texts, or all others together have the second.
_MIXED_SHARE, _MIXED_TOTAL_SHARE = 0.06, 0.25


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


def language_named(word: str) -> str | None:
    """`german` is `de`. Unlike `language_code`, this takes no word for a code."""
    return language_code(_BY_NAME.get(word))


def identify(text: str, page_lang: str | None, hint: str | None = None) -> str:
    """A text that is long and clear enough speaks for itself. For any other, its page or its column decides."""
    if page := language_code(page_lang):
        found = _on_page(text, page)
    elif page := hint:
        found = _in_column(text, page)
    elif _ONE_OR_TWO_WORDS.fullmatch(text):
        # With so little to go on CLD2 picks any language at all, and most such texts are English.
        found = _detect(text, bestEffort=True, hintLanguage="en")
    else:
        found = _detect(text, bestEffort=True)
    if found in ("zh", "ja") and not _KANA.search(text):
        return page if page in ("zh", "ja") else _of_han(text)
    return found or UNDETERMINED


def usual_language(texts: Iterable[str]) -> str | None:
    """The language of a column, from a sample of its texts. None if it has several, or only one text."""
    distinct = [text for text in dict.fromkeys(texts) if _WORD.search(text)]
    usual = _pooled_language(distinct) if len(distinct) > 1 else UNDETERMINED
    if usual == "en":
        # CLD2 finds English in anything that it is unsure of, so the texts that do not look English are heard apart.
        guesses = {text: guess for text in distinct if (guess := _detect(text, bestEffort=True)) != "en"}
        if len(guesses) > max(_MIXED_TOTAL_SHARE * len(distinct), _FEW_TEXTS):
            other = _pooled_language(list(guesses))
            if len(guesses) > _MOST * len(distinct):
                usual = other
            elif other != "en" and list(guesses.values()).count(other) > max(_MIXED_SHARE * len(distinct), 2):
                return None
    return None if usual == UNDETERMINED or _is_mixed(distinct, usual) else usual


def _pooled_language(texts: list[str]) -> str:
    # Each word once, so that a brand in every title counts for no more than any other word.
    words = list({word.lower(): word for text in texts for word in _WORD.findall(text)}.values())
    pooled = " ".join(words[:: len(words) // _MAX_POOLED_WORDS + 1])
    if len(words) < _FEW_WORDS and pooled.isascii():
        return _leaning(pooled, "en") or UNDETERMINED
    return identify(pooled, None)


def _is_mixed(texts: list[str], usual: str) -> bool:
    short = {text for text in texts if _LATIN.fullmatch(text) and _is_short(text)}
    if usual in _NOT_IN_LATIN:
        # Among the texts of another alphabet, a few short ones in Latin letters are brands.
        texts = [text for text in texts if text not in short]
        if len(short) > max(_MIXED_TOTAL_SHARE * len(texts), _FEW_TEXTS):
            return True
    others: dict[str, float] = defaultdict(float)
    evidence: Counter[str] = Counter()
    for text in texts:
        if text in short:
            found = _leaning(text, usual) or usual
        else:
            found = _of_han(text) if _is_han(text) and not _is_short(text) else identify(text, usual)
        if found not in (usual, UNDETERMINED):
            # Every shop has some English words among its titles.
            others[found] += 0.5 if found == "en" and text in short else 1
            evidence[found] += 1 if text in short else _SHORT_WORDS
    # One or two short texts prove nothing, however small the table.
    counts = [count for lang, count in others.items() if evidence[lang] >= _SHORT_WORDS]
    return max(counts, default=0) > _MIXED_SHARE * len(texts) or sum(counts) > _MIXED_TOTAL_SHARE * len(texts)


def _on_page(text: str, page: str) -> str | None:
    if (found := _leaning(text, page)) == page:
        return page
    # Only CLD2's certainty, or another alphabet, outweighs the page.
    return _detect(text) or (page if _shares_latin(text, page) else found)


def _in_column(text: str, usual: str) -> str | None:
    found = _on_page(text, usual)
    # Letters that English lacks are evidence against it even in a short text.
    if found != usual and _is_short(text) and _shares_latin(text, usual) and (usual != "en" or text.isascii()):
        found = None
    return (found or usual) if any(map(str.isalpha, text)) else None


def _is_short(text: str) -> bool:
    return text.count(" ") < 3 * _SHORT_WORDS and word_count(" ".join(_WORD.findall(text))) <= _SHORT_WORDS


def _is_han(text: str) -> bool:
    return bool(_HAN.search(text)) and not _KANA.search(text)


def _shares_latin(text: str, lang: str) -> bool:
    return lang not in _NOT_IN_LATIN and bool(_LATIN.fullmatch(text))


def _leaning(text: str, lang: str) -> str | None:
    hint = _AS_CLD2.get(lang, lang)
    return _detect(text, bestEffort=True, **({"hintLanguage": hint} if hint in _DETECTABLE else {}))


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

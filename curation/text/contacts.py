"""Masking e-mail addresses and phone numbers. Years, prices, sizes and part numbers must come through."""

import re

EMAIL_MASK = "[email]"
PHONE_MASK = "[phone]"

_LETTER = "A-Za-z0-9À-ÖØ-öø-ɏ"
# `logo@2x.png` is a file for sharp screens.
_EMAIL = re.compile(
    rf"[{_LETTER}][{_LETTER}._%+-]{{0,63}}@(?:[{_LETTER}-]{{1,63}}\.){{1,8}}"
    r"(?!(?:jpe?g|png|gif|webp|svg|avif)\b)[A-Za-z]{2,24}(?![A-Za-z])"
)
_MANY_DIGITS = re.compile(r"\d(?:\D{0,3}\d){6}")
_GAP = r"[ .\-–/]?"
_CUE = (
    r"(?<![a-z])(?:t[eé]l|t[eé]l[eé](?:phone|fono?|fone)|phone|call(?: us| me| now)?|fax|mobile?|whats ?app|hotline)"
    r"(?: (?:at|on|no|number))?|тел(?:ефон)?|电话|電話|手机|手機|전화|โทร"
)
_AFTER_CUE = re.compile(rf"((?:{_CUE})[.:：\s]{{0,4}})\+?\(?\d(?:\)?{_GAP}\(?\d){{6,14}}(?!\d)", re.IGNORECASE)
_INTERNATIONAL = re.compile(rf"(?<![A-Za-z\d+])(?:\(\+|\+)[1-9](?:\)?{_GAP}\(?\d){{9,14}}(?!\d)")
_NORTH_AMERICAN = re.compile(
    r"(?<![A-Za-z\d#/.-])(?:1[ .-])?(?:\([2-9]\d\d\) ?\d{3}[ .-]|[2-9]\d\d([.-])\d{3}\1)\d{4}(?![A-Za-z\d]|[.-]\d)"
)
_CATALOGUE_WORD = re.compile(
    r"\b(part|sku|isbn|model|item|code|ref|oem|p/n|serial)\b\W*(no|number)?\W*$", re.IGNORECASE
)
_YEARS_OR_DATE = re.compile(r"((19|20)\d\d\W?){2,}|(19|20)\d\d\W\d\d?\W\d\d?|\d\d?\W\d\d?\W(19|20)\d\d")


def masked(text: str) -> str:
    if "@" in text:
        text = _EMAIL.sub(EMAIL_MASK, text)
    if _MANY_DIGITS.search(text):
        text = _INTERNATIONAL.sub(PHONE_MASK, text)
        text = _NORTH_AMERICAN.sub(_unless_catalogued, text)
        text = _AFTER_CUE.sub(_if_dialled, text)
    return text


def _unless_catalogued(match: re.Match[str]) -> str:
    return match[0] if _CATALOGUE_WORD.search(match.string[: match.start()][-24:]) else PHONE_MASK


def _if_dialled(match: re.Match[str]) -> str:
    """Bare digits after "phone" are often a stock photo id, so they need a colon, a leading 0 or ten of them."""
    cue, number = match[1], match[0][len(match[1]) :]
    is_bare = number.isdigit() and len(number) < 10 and number[0] != "0" and not re.search("[.:：]", cue)
    return match[0] if is_bare or _YEARS_OR_DATE.fullmatch(number) else cue + PHONE_MASK

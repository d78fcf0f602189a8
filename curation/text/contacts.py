"""Masking e-mail addresses and phone numbers. Years, prices, sizes, part numbers and handles must come through."""

import re

EMAIL_MASK = "[email]"
PHONE_MASK = "[phone]"

_LETTER = "A-Za-z0-9À-ÖØ-öø-ɏ"
_EMAIL = re.compile(
    rf"(?P<handle>(?<![\w.])@)?[{_LETTER}][{_LETTER}._%+-]{{0,63}}@"
    rf"(?P<domain>(?:[{_LETTER}-]{{1,63}}\.){{1,8}}[A-Za-z]{{2,24}})(?![A-Za-z])"
)
_USUAL_ENDINGS = frozenset({"com", "net", "org", "edu", "gov", "info", "biz"})
_FILE_ENDING = re.compile(r"jpe?g|png|gif|webp|svg|avif|hei[cf]|tiff?|bmp|ico|pdf|psd|eps|mp|js|css|html?")
# "Sunset@St.Ives" names a place.
_ABBREVIATIONS = frozenset({"st", "ste", "sta", "mt", "ft", "pt", "dr", "mr", "mrs", "ms", "no", "vol"})
# "Sunset@Lake.It was cold" lacks a space.
_SENTENCE_STARTS = frozenset({"am", "an", "as", "at", "be", "by", "do", "he", "if", "in", "is", "it", "me", "my"})
_SENTENCE_STARTS |= {"of", "on", "so", "to", "we"}

_MANY_DIGITS = re.compile(r"\d(?:\D{0,3}\d){6}")
_DIGITS = re.compile(r"\d+")
_GAP = r"(?: ?[.\-–/] ?| )?"
_NUMBER = rf"\(?\d(?:\)?{_GAP}\(?\d){{6,19}}"
# These are also ordinary words, as in "mobile 1920 1080 wallpaper".
_WEAK_CUE = "(?:tele|cell ?)?phone|mobile?|mob|cell|handy|contact|手机|手機"
_STRONG_CUE = (
    "t[eé]l|t[eé]l[eé](?:fono?|fone)|téléphone|call(?: us| me| now)?|fax|whats ?app|hotline"
    "|тел(?:ефон)?|电话|電話|전화|โทร"
)
_LINK = r"(?: (?:at|on|no|number))?[.:：\s]{0,4}"
_CUE_AT_END = re.compile(rf"(?<![a-z])(?:(?P<weak>{_WEAK_CUE})|{_STRONG_CUE})(?P<link>{_LINK})$", re.IGNORECASE)
_INTERNATIONAL = re.compile(rf"(?<![A-Za-z\d+])\(?\+{_NUMBER}")
_NORTH_AMERICAN_SHAPE = r"(?:\([2-9]\d\d\) ?\d{3}[ .-]|[2-9]\d\d-\d{3}-|[2-9]\d\d\.\d{3}\.)\d{4}"
_NORTH_AMERICAN = re.compile(rf"(?<![A-Za-z\d#/.-])(?:1[ .-])?{_NORTH_AMERICAN_SHAPE}(?![A-Za-z\d]|[.-]\d)")
_ANY_NUMBER = re.compile(rf"(?:\+ ?)?{_NUMBER}")
_LOCAL_NUMBER = re.compile(r"(?:\d{3}[ .-])?[2-9]\d\d-\d{4}")
_CATALOGUE_WORD = re.compile(
    r"\b(parts?|sku|isbn|ean|upc|gtin|mpn|model|item|article|code|ref|oem?|p/?n|serial|id|sizes?|fits|replaces"
    r"|plug|filter|gasket|bearing|valve|sensor|kit)\b\W*(no|nr|number)?\W*$",
    re.IGNORECASE,
)
_UNIT = re.compile(r" ?(?:[mck]m|m?[lg]|kg|lbs?|oz|px|pixels?|dpi|rpm|[kmg]?hz|mah|[kmgt]b|pcs|inch(?:es)?)\b", re.I)
_YEARS_OR_DATE = re.compile(r"((19|20)\d\d\W{0,3}){2,}|(19|20)\d\d\W\d\d?\W\d\d?|\d\d?\W\d\d?\W(19|20)\d\d")
_SCREEN_SIDE = "(?:480|540|600|640|720|750|768|800|900|960|1024|1080|1200|1280|1334|1366|1440|1600|1920|2160|2560|3840)"
_SCREEN_SIZES = re.compile(rf"{_SCREEN_SIDE}(?:\W{{1,3}}{_SCREEN_SIDE})+")
# A number without a country code is valid somewhere, so only the countries with the most phones are asked.
_REGIONS_WITH_ZERO = ("GB", "DE", "FR", "JP", "KR", "AU", "IN", "ID", "PK", "NG", "PH", "VN", "TH", "TR", "NL", "ZA")
_REGIONS_WITHOUT_ZERO = ("US", "CN", "IN", "BR", "RU", "MX", "ES", "IT", "PL")
_CONTEXT_LENGTH = 32

_PHONE_HINT = rf"\+{_NUMBER}|{_NORTH_AMERICAN_SHAPE}|(?:{_WEAK_CUE}|{_STRONG_CUE})[^\d]{{0,32}}{_NUMBER}"
# For Arrow, ignoring case: matches every JSON text with a contact, and few others. Its `\d` means ASCII digits only.
CONTACT_HINT = "@|[０-９٠-٩۰-۹०-९๐-๙]|" + _PHONE_HINT.replace("{6,19}", "{6}").replace("{0,32}", "*")


def masked(text: str, label: str = "") -> str:
    """`label` is the name of the text's column, which may say what kind of number it holds."""
    if "@" in text:
        text = _EMAIL.sub(lambda found: EMAIL_MASK if _is_address(found) else found[0], text)
    if not _MANY_DIGITS.search(text):
        return text
    lead = f"{label}: " if label else ""
    if "+" in text:
        text = _INTERNATIONAL.sub(_international, text)
    text = _NORTH_AMERICAN.sub(lambda found: _north_american(found, _before(found, lead)), text)
    return _ANY_NUMBER.sub(lambda found: _after_cue(found, _before(found, lead)), text)


def _is_address(found: re.Match[str]) -> bool:
    """`@anna@mastodon.social` is a handle, and `logo@2x.png` a file for sharp screens."""
    first, *rest = found["domain"].split(".")
    if found["handle"] or _FILE_ENDING.fullmatch(rest[-1].lower()):
        return False
    return any(_may_end_domain(label, first.lower() in _ABBREVIATIONS) for label in rest)


def _may_end_domain(label: str, follows_abbreviation: bool) -> bool:
    """There are over a thousand endings, and most are words. In prose, such a word starts with a capital."""
    if label.lower() in _USUAL_ENDINGS:
        return True
    if len(label) == 2:
        return not label.istitle() or label.lower() not in _SENTENCE_STARTS | _ABBREVIATIONS
    return not label.istitle() and not follows_abbreviation


def _before(found: re.Match[str], lead: str) -> str:
    return (lead + found.string[max(0, found.start() - _CONTEXT_LENGTH) : found.start()])[-_CONTEXT_LENGTH:]


def _has_unit(found: re.Match[str]) -> bool:
    return bool(_UNIT.match(found.string, found.end()))


def _beginnings(number: str) -> list[str]:
    """The number, and what is left without its last groups, which may be a year or a price. The longest is first."""
    beginnings = (number[: group.end()] for group in _DIGITS.finditer(number))
    return [start for start in beginnings if 7 <= _digit_count(start) <= 15][::-1]


def _digit_count(number: str) -> int:
    return sum(map(str.isdigit, number))


def _is_number(number: str, region: str | None = None, *, assigned: bool = True) -> bool:
    """Whether the country uses such numbers. Without `assigned`, the right length is enough."""
    import phonenumbers

    try:
        parsed = phonenumbers.parse(number, region)
    except phonenumbers.NumberParseException:
        return False
    return phonenumbers.is_valid_number(parsed) if assigned else phonenumbers.is_possible_number(parsed)


def _international(found: re.Match[str]) -> str:
    beginnings = [] if _has_unit(found) else _beginnings(found[0])
    # A short one with a point is a signed amount or a coordinate.
    numbers = [start for start in beginnings if _is_number(start) and (_digit_count(start) >= 10 or "." not in start)]
    numbers = numbers or [
        start for start in beginnings if _digit_count(start) >= 10 and _is_number(start, assigned=False)
    ]
    return PHONE_MASK + found[0][len(numbers[0]) :] if numbers else found[0]


def _north_american(found: re.Match[str], before: str) -> str:
    number = found[0]
    if _CATALOGUE_WORD.search(before) or _has_unit(found):
        return number
    groups = list(map(int, _DIGITS.findall(number)))
    is_series = groups == sorted(groups) and not any(group % 50 for group in groups) and groups[0] != 800
    is_plain = "(" in number or len(groups) == 4
    return PHONE_MASK if is_plain or (not is_series and _is_number(number, "US")) else number


def _after_cue(found: re.Match[str], before: str) -> str:
    cue, beginnings = _CUE_AT_END.search(before), _beginnings(found[0])
    if not cue or not beginnings or _has_unit(found):
        return found[0]
    number = beginnings[0]
    if _YEARS_OR_DATE.fullmatch(number) or _SCREEN_SIZES.fullmatch(number):
        return found[0]
    is_announced = bool(re.search("[:：]|n[ou]" if cue["weak"] else r"\S", cue["link"], re.IGNORECASE))
    # Bare digits after a word are often a stock photo's id.
    is_plain = is_announced or (not cue["weak"] and not number.isdigit()) or _LOCAL_NUMBER.fullmatch(number)
    return PHONE_MASK + found[0][len(number) :] if is_plain or _is_national(number) else found[0]


def _is_national(number: str) -> bool:
    if number.lstrip("(").startswith("0"):
        return _digit_count(number) >= 9 and any(_is_number(number, region) for region in _REGIONS_WITH_ZERO)
    least = 10 if number.isdigit() else 9
    return _digit_count(number) >= least and any(_is_number(number, region) for region in _REGIONS_WITHOUT_ZERO)

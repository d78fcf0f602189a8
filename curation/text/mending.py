"""Undoing what pages and exports do to a text: entities, markup, wrong decodings, invisible characters."""

import re
import unicodedata

import ftfy
from ftfy.badness import is_bad
from ftfy.fixes import fix_latin_ligatures, fix_surrogates, remove_terminal_escapes, unescape_html

# Only HTML's own tags go, so that "<Untitled>" and "3 < x > 1" stay.
_INLINE_TAGS = "a|abbr|b|big|cite|code|del|em|font|i|ins|mark|q|s|small|span|strike|strong|sub|sup|time|tt|u|wbr"
_BLOCK_TAGS = "blockquote|br|center|d[dlt]|div|figcaption|figure|h[1-6r]|iframe|img|li|[ou]l|p|pre|table|tbody|t[dhr]"
_ATTRIBUTES = r"(?:\s*/?>|\s+[\w:-]+\s*=[^<>]*(?:>|$))"
_INLINE = re.compile(rf"</?(?:{_INLINE_TAGS}){_ATTRIBUTES}", re.IGNORECASE)
_BLOCK = re.compile(rf"</?(?:{_BLOCK_TAGS}){_ATTRIBUTES}", re.IGNORECASE)
_UNSEEN = re.compile(r"<(script|style)\b[^<>]*>.*?(?:</\1>|$)|<!--.*?(?:-->|$)", re.IGNORECASE | re.DOTALL)
_MARKDOWN = re.compile(r"(?<!\*)\*\*([^\s*][^*]*)(?<!\s)\*\*(?!\*)|!?\[([^\[\]]+)\]\(https?://[^\s()]*\)")
# Joiners stay: Persian, the Indic scripts and emoji are spelled with them.
_INVISIBLE = re.compile(
    "[\0-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufdd0-\ufdef"
    "\ufeff\ufff9-\ufffc" + "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF)) + "]"
)
_MAX_ESCAPES = 4
LOST_CHARACTER = "\ufffd"


def mend(text: str) -> str:
    """Each step sits behind a cheap test, because most captions need none. Case, marks and quotes are kept."""
    for _ in range(_MAX_ESCAPES):
        if "&" not in text or text == (text := unescape_html(text)):
            break
    if "<" in text:
        text = _BLOCK.sub(" ", _INLINE.sub("", _UNSEEN.sub(" ", text)))
    if "**" in text or "](" in text:
        text = _MARKDOWN.sub(r"\1\2", text)
    if not text.isascii():
        if is_bad(text):
            text = ftfy.fix_encoding(text)
        if not unicodedata.is_normalized("NFKC", text):
            text = fix_latin_ligatures(text)
    if not text.isprintable():
        text = _INVISIBLE.sub("", fix_surrogates(remove_terminal_escapes(text)))
    # A text that was cut to a number of bytes ends in half a character.
    return unicodedata.normalize("NFC", " ".join(text.split())).strip(f" {LOST_CHARACTER}")

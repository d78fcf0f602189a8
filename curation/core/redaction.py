"""Replaces the secrets in URLs with digests, so that URLs which differ only in a secret still differ."""

import hashlib
import re
from functools import lru_cache
from urllib.parse import unquote

# A name that ends in one of these is a secret's, as in `accesstoken`.
_ENDINGS = (
    "token|secret|signature|password|passwd|credentials?|authorization|hmac|jwt|session|sessid|tempauth|keypair"
    "|(?:api|access|app|auth|client|licen[sc]e|private|resource|rl|secret|session|sign|subscription)key"
)
# These must be a whole word of the name: `user_key` and `userKey`, but not `monkey`.
_WORDS = "key|sig|sign|auth|oauth|bearer|sid|pwd|sas|ticket|hdnts|hdntl|hdnea|gda|hm"
# CloudFront's `Policy` can hold the address of the person for whom the link was made.
_SECRET_NAME = re.compile(rf"(?:{_ENDINGS}|(?:^|(?<!cache)_)(?:{_WORDS})|key_pair|^policy)(?:_?id)?\d?$")
_WORD_GAP = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
# `code` is a product's number, or a cloud function's key if it is this long.
_MIN_CODE_LENGTH = 32

# A URL inside another is percent-encoded once for each level. One from a page or a script is escaped.
_EQUALS = r"=|&(?:amp;)*(?:#0*61|#x0*3d|equals);|\\+u003d"
_PARAMETER = re.compile(
    r"(?P<gap>[?&#;~/]|%(?:25)*(?:3f|26|23|3b|2f|7e)|\\u0026)(?P<name>(?:[\w.\[\]-]|%(?:25)*(?:5[bdf]|2d)){1,64}+)"
    rf"(?:{_EQUALS}|%(?P<level>(?:25)*)3d)",
    re.IGNORECASE | re.ASCII,
)
_VALUE = re.compile(r"""(?:[^&#\s'"<>\\]|\\(?!u0026)|&(?:amp;)*#(?!0*3[48];|x0*2[26];)\w+;)*+""", re.IGNORECASE)
_URL_SIGN = re.compile(r"://|\?[\w.%\[\]-]{1,64}[=&\\]|%(?:25)*3[af]", re.IGNORECASE)
_ENCODED_USER = re.compile(
    r"(%(?:25)*3a(?:%(?:25)*2f|/){2})(?:(?!%(?:25)*(?:2f|3f|26))[^/?&#\s])*%(?:25)*40", re.IGNORECASE
)
# Starts like any JSON in Base64. A JSON Web Token has three parts, or five if it is encrypted.
_BASE64_JSON = re.compile(r"eyJ[\w-]*+(?P<token>\.eyJ[\w-]*+\.[\w-]*+|(?:\.[\w-]*+){1,3}\.[\w-]{16,}+)?", re.ASCII)
_REDACTED = re.compile("redacted-[0-9a-f]{16}")

# For Arrow, ignoring case: matches every text that `redacted` changes, and few others.
REDACTION_HINT = (
    rf"(?:{_ENDINGS}|{_WORDS}|code|policy)[\w.%\[\]-]*(?:{_EQUALS}|%(?:25)*3d)|eyJ[\w-]*\.|%(?:25)*3a[^\s]*%(?:25)*40"
)


def redacted(text: str) -> str:
    """Applied to its own result, it changes nothing. Each step sits behind a cheap test."""
    if "%" in text and "40" in text:
        text = _ENCODED_USER.sub(r"\1", text)
    if ("=" in text or "%" in text or "&" in text or "\\" in text) and _URL_SIGN.search(text):
        text = _with_redacted_parameters(text)
    if "eyJ" in text:
        text = _BASE64_JSON.sub(lambda found: _stand_in(found[0]) if found["token"] else found[0], text)
    return text


def _with_redacted_parameters(text: str) -> str:
    pieces, done = [], 0
    # Other parameters' values are searched too, because they may be URLs.
    for found in _PARAMETER.finditer(text):
        if found.start() < done or not (least := _least_secret_length(found["name"], found["gap"])):
            continue
        value = _value_at(text, found.end(), found["level"])
        if len(value) >= least:
            pieces += [text[done : found.end()], _stand_in(value)]
            done = found.end() + len(value)
    return "".join([*pieces, text[done:]]) if pieces else text


def _value_at(text: str, start: int, level: str | None) -> str:
    """In an encoded URL, a value ends at an ampersand that is encoded as often as its equals sign."""
    end = text.find(f"%{level}26", start) if level is not None else -1
    found = _VALUE.match(text, start, len(text) if end < 0 else end)
    return found[0] if found else ""


@lru_cache(maxsize=4096)
def _least_secret_length(name: str, gap: str) -> int:
    """How long a value must be to count as a secret under this name; 0 if it never does."""
    words = _WORD_GAP.sub("_", unquote(unquote(name))).strip("_").lower()
    if gap.lower().endswith(("/", "2f")):
        # Some CDNs take their token there, but folders are also named `key=1` or `session=2`.
        return int(words.endswith(("token", "hdnts", "hdntl", "hmac")))
    return _MIN_CODE_LENGTH if words == "code" else int(bool(_SECRET_NAME.search(words)))


def _stand_in(secret: str) -> str:
    if _REDACTED.fullmatch(secret):
        return secret
    return f"redacted-{hashlib.sha256(secret.encode(errors='surrogatepass')).hexdigest()[:16]}"

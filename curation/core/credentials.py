"""Keeps the passwords and signatures in URLs out of everything that is stored or printed."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from pairloom.curation.core.redaction import REDACTION_HINT, redacted

# USER:PASSWORD@, where a cloud key may hold a slash, or a web address's lone TOKEN@. HOST:PORT/a@2x.png is neither.
_USER = re.compile(
    r"(?<=://)[^/?#\s:@\[]*:(?!\d+[/?#])[^\s@]*@(?:[^/?#\s]*@)?|(?:(?<=http://)|(?<=https://))[^/?#\s]*@"
)
_SIGNING = r"x-amz-[\w-]+|x-goog-[\w-]+|awsaccesskeyid|googleaccessid|signature|access_token|api_?key|password"
# Removed from a source's URL, so that it is the same source with a new token. Images are told apart by these.
_LIKELY = r"sig|token|key|auth|secret"
_SURE_PARAMETERS, _ALL_PARAMETERS = (
    re.compile(rf"(?:[?&](?:{names})=[^&#\s'\"]*)+(&?)", re.IGNORECASE) for names in (_SIGNING, f"{_SIGNING}|{_LIKELY}")
)
# For Arrow, ignoring case: matches every text that `without_password` changes, and few others.
SECRET_HINT = rf"://[^/?#\s]*(?:@|:[^\s]*@)|[?&](?:{_SIGNING})=|{REDACTION_HINT}"
_WEB = re.compile("https?://", re.IGNORECASE)
_given: ContextVar[Mapping[str, str]] = ContextVar("credentials")


def without_password(url: str) -> str:
    """The form in which a URL is published, also inside a longer text. It still says which image it is."""
    return redacted(_without(url, _SURE_PARAMETERS))


def url_spellings(url: str) -> set[str]:
    """Every form in which any release may have stored this image's URL. The first release redacted nothing."""
    return {url, _without(url, _SURE_PARAMETERS), without_password(url)}


def masked(text: str) -> str:
    """For a source's URL, and for any message."""
    text = _without(text, _ALL_PARAMETERS)
    return redacted(text) if _WEB.search(text) else text


def _without(text: str, parameters: re.Pattern[str]) -> str:
    if not ("://" in text and ("@" in text or "=" in text)):
        return text
    return parameters.sub(lambda found: found[1] and found[0][0], _USER.sub("", text))


def given() -> Mapping[str, str]:
    """The current job's whole URLs, by the masked ones that stand for them. They exist in memory only."""
    return _given.get({})


@contextmanager
def applied(urls: Mapping[str, str]) -> Iterator[None]:
    token = _given.set(urls)
    try:
        yield
    finally:
        _given.reset(token)


def avoid_metadata_probes(url: str) -> None:
    """Lacking other credentials, cloud libraries ask a metadata service. Setting these to false allows that."""
    if "://" in url:
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        os.environ.setdefault("NO_GCE_CHECK", "true")

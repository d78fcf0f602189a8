"""Bytes into text, as a browser would do it."""

from typing import IO

from w3lib.encoding import html_to_unicode

BYTE_ORDER_MARK = "\ufeff"
# Detection takes its prior from a country's domain; without one, a lone "£" in English is read as Polish "Ł".
_WESTERN = "http://example.uk"
_SAMPLE_BYTES = 1 << 16


def decoded(content: bytes, encoding: str | None) -> str:
    text = content.decode(encoding, "replace") if encoding else html_to_unicode(None, content, url=_WESTERN)[1]
    return text.removeprefix(BYTE_ORDER_MARK)


def encoding_of(file: IO[bytes]) -> str:
    """Of a file too large to decode at once. ASCII says nothing, so the sample starts where ASCII ends."""
    while (sample := file.read(_SAMPLE_BYTES)) and sample.isascii():
        pass
    return html_to_unicode(None, sample + file.read(_SAMPLE_BYTES), url=_WESTERN)[0]

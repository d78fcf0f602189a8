"""Bytes into text, as a browser would do it."""

from w3lib.encoding import html_encoding

BYTE_ORDER_MARK = "\ufeff"
# Detection takes its prior from a country's domain; without one, a lone "£" in English is read as Polish "Ł".
_WESTERN = "http://example.uk"


def encoding_of(content: bytes) -> str:
    # A <meta charset> in one of a table's cells says nothing about the table.
    return html_encoding(None, content.replace(b"<", b" "), url=_WESTERN)


def decoded(content: bytes, encoding: str | None) -> str:
    return content.decode(encoding or encoding_of(content), "replace").removeprefix(BYTE_ORDER_MARK)

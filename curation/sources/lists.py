"""The files that settings name, with one entry on each line: hosts, hashes, concepts, labels."""

from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.curation.sources.encoding import BYTE_ORDER_MARK, decoded, encoding_of
from pairloom.curation.sources.files import Volume

MAX_LIST_BYTES = 256 << 20


def lines_of(url: str, setting: str) -> list[str]:
    """The entries of a list file, without blank lines and # comments."""
    try:
        volume = Volume(url)
        with volume.open(volume.path) as stream:
            content = stream.read(MAX_LIST_BYTES + 1)
    except PairloomError as error:
        raise UsageError(f"{setting}: {error}") from None
    if len(content) > MAX_LIST_BYTES:
        raise UsageError(f"{setting}: {url} holds over {MAX_LIST_BYTES >> 20} MB")
    # A misread entry would match nothing, and nobody would notice.
    if not (encoding := encoding_of(content)).startswith("utf") or "\0" in (text := decoded(content, encoding)):
        raise UsageError(f"{setting}: cannot read {url} as UTF-8 text: save it in that encoding")
    lines = [entry for line in text.splitlines() if (entry := line.removeprefix(BYTE_ORDER_MARK).strip())]
    # What a failed export leaves must not lift a block.
    if not lines:
        raise UsageError(f"{setting}: {url} is empty; if that is meant, put a # comment in it")
    return [line for line in lines if not line.startswith("#")]

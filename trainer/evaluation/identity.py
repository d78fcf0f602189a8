"""An evaluation set's identity is a digest of what is scored, so its place, format and dates play no part."""

import hashlib
from collections.abc import Iterable

from pairloom.curation.core.errors import RowFailure


def checksums(files: Iterable[bytes | RowFailure]) -> list[str]:
    """Empty for a file that cannot be read."""
    return ["" if isinstance(file, RowFailure) else hashlib.sha256(file).hexdigest() for file in files]

"""How a cluster's workers get the sources' passwords, which are neither in the graph nor in the store."""

import os
import re
from collections.abc import Mapping, Sequence

from pairloom.curation.core.credentials import masked
from pairloom.curation.core.errors import PairloomError

VARIABLE = "PAIRLOOM_SOURCE_URLS"

lent: dict[str, Mapping[str, str]] = {}
"""In a Dask worker: the whole URLs that a driver has sent it, by the folder of the pipeline that they are for."""


def whole_urls(folder: str, names: Sequence[str]) -> Mapping[str, str]:
    """For the sources with these masked names."""
    if folder in lent:
        return lent[folder]
    known = {masked(url): url for url in re.split(r"(?i)\s+(?=https?://)", os.environ.get(VARIABLE, "").strip())}
    for name in names:
        if known.get(name, name) == name:
            raise PairloomError(
                f"a worker lacks the password or signature of {name}, which pairloom does not send through a runner; "
                f"put the whole URL in the workers' environment variable {VARIABLE}"
            )
    return {name: known[name] for name in names}

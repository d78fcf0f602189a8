"""How a page, or an archived response, says that its images are not to be taken."""

import re
from collections.abc import Iterable, Mapping

from pairloom.curation.fetching.opt_outs import header_opt_out

_CRAWLER = "pairloom"
_TDM = "tdm-reservation"
# Whichever crawler these are addressed to, they say what the owner thinks of training.
_NO_AI = re.compile(r"\bno(image)?ai\b", re.IGNORECASE)
# On a page, this is about the page's own place in a search engine.
_NO_INDEX = re.compile(r"\bnoindex\b", re.IGNORECASE)


def page_opt_out(headers: Mapping[str, str], metas: Iterable[tuple[str, str]] = ()) -> str | None:
    """The mark that forbids it, if there is one. Names are in lower case; a repeated header has a line for each."""
    for name, value in (*headers.items(), *metas):
        if name == _TDM and "1" in re.split(r"[\s,]+", value):
            return _TDM
        if name in ("x-robots-tag", "robots", _CRAWLER):
            if found := _NO_AI.search(value):
                return found[0].lower()
            if directive := header_opt_out(_NO_INDEX.sub("", value).splitlines(), _CRAWLER):
                return directive
    return None

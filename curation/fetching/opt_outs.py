"""The ways in which a site says that its images are not to be taken."""

import re
from collections.abc import Iterable

OPT_OUTS = frozenset({"noai", "noimageai", "noindex", "noimageindex", "none"})
# Anything else before a colon names the crawler that the following directives are for.
DIRECTIVES_WITH_VALUE = frozenset({"max-snippet", "max-image-preview", "max-video-preview", "unavailable_after"})


def crawler_name(user_agent: str) -> str:
    return re.split(r"[/\s]", user_agent)[0].lower()


def header_opt_out(x_robots_tags: Iterable[str], crawler: str) -> str | None:
    """The directive that forbids this crawler to use the response, if there is one."""
    for header in x_robots_tags:
        addressed = True
        for item in header.lower().split(","):
            if prefix := re.match(r"\s*([a-z*][\w*-]*)\s*:", item):
                if prefix[1] in DIRECTIVES_WITH_VALUE:
                    continue
                addressed, item = prefix[1] in (crawler, "*"), item[prefix.end() :]
            if addressed and (found := OPT_OUTS.intersection(re.split(r"[\s;]+", item))):
                return min(found)
    return None

"""`inspect`, for Python and the command line alike."""

from collections.abc import Mapping, Sequence
from typing import Any

from pairloom.curation.core import credentials
from pairloom.curation.core.config import read_config, resolve
from pairloom.curation.core.errors import UsageError
from pairloom.curation.core.locations import Location, listed
from pairloom.curation.dataset.reader import as_source
from pairloom.curation.settings import CurateSettings
from pairloom.curation.sources import reading
from pairloom.curation.sources.files import is_web
from pairloom.curation.sources.notes import Notes
from pairloom.curation.sources.preview import preview

MAX_SOURCES_SHOWN = 16


def inspect(
    sources: Location | Sequence[Location], *, settings: Mapping[str, Any] | None = None, config: Location | None = None
) -> dict[str, Any]:
    """How `curate` would read these sources: their kinds, the roles of their columns, and their first pairs.

    Only the start of each of the first sources is read, and no image is fetched.
    """
    chosen = resolve(CurateSettings, read_config(config), settings or {})
    whole_urls = {credentials.masked(at) if is_web(at) else at: at for at in listed(sources, as_source)}
    if not whole_urls:
        raise UsageError("name at least one source to inspect")
    with credentials.applied({name: whole for name, whole in whole_urls.items() if name != whole}):
        locations = reading.locate(list(whole_urls), notes := Notes())
        reading.check_settings(locations, chosen.source)
        shown = [preview(location, chosen.source, chosen.text) for location in locations[:MAX_SOURCES_SHOWN]]
    return {"sources": shown, "sources_not_shown": len(locations) - len(shown), "notes": notes.as_json()}

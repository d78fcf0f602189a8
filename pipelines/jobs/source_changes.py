"""Which of a dataset's sources stay, move or leave, and which of them are no longer where they were."""

import posixpath
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from pairloom.curation.core.credentials import masked
from pairloom.curation.core.errors import UsageError
from pairloom.curation.dataset.manifest import Source
from pairloom.curation.sources.files import Volume, is_web
from pairloom.curation.sources.reading import locate
from pairloom.curation.sources.settings import SourceSettings
from pairloom.pipelines.stages.sources import SourceList

_THREADS = 16


def kept_sources(earlier: Sequence[str], moved: Mapping[str, str], removed: Sequence[str]) -> dict[str, str]:
    """For each earlier location that stays, where it is now. A folder stands for all the sources under it."""
    places: dict[str, str | None] = {location: _name(location) for location in earlier}
    for old, new in [*moved.items(), *((old, None) for old in removed)]:
        old, new = _absolute(old), new and _absolute(new)
        if not (under := [at for at in earlier if f"{at}/".startswith(f"{old}/")]):
            raise UsageError(f"{old} is not a source of this dataset; `pairloom sources` lists them")
        places |= {at: new and new + at.removeprefix(old) for at in under}
    return {old: new for old, new in places.items() if new}


def source_list(
    earlier: Sequence[Source], places: Mapping[str, str], named: Sequence[str], given: SourceSettings
) -> SourceList:
    """A source that has moved is read at its new place. Column names and the like stay with their source."""
    kept = {places[source.location]: source for source in earlier if source.location in places}
    moved = locate([new for new, source in kept.items() if new != _name(source.location)])
    known = {
        location: SourceSettings(**kept[location].settings if location in kept else {}) for location in [*moved, *named]
    }
    changes, is_named = given.model_dump(exclude_unset=True), set(named)
    return SourceList(
        {new: source.location for new, source in kept.items()},
        {at: settings.model_copy(update=changes if at in is_named else {}) for at, settings in known.items()},
    )


def vanished_sources(locations: Sequence[str]) -> list[str]:
    """Web addresses are not asked: their passwords are not kept, and a job reaches no host that it was not given."""
    with ThreadPoolExecutor(_THREADS) as pool:
        return [at for at, is_gone in zip(locations, pool.map(_is_gone, locations), strict=True) if is_gone]


def _is_gone(location: str) -> bool:
    try:
        return not (is_web(location) or (volume := Volume(location)).fs.exists(volume.path))
    except Exception:
        # Each store has errors of its own, and a source that this job may not ask about is not known to be gone.
        return False


def _name(location: str) -> str:
    """Format 1 kept some of a web address's secrets in the source's name."""
    return masked(location) if is_web(location) else location


def _absolute(location: str) -> str:
    volume = Volume(location)
    return volume.url(posixpath.normpath(volume.path) if volume.is_local else volume.path).rstrip("/")

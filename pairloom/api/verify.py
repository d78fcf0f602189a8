"""`verify`: checks that a version is whole."""

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.locations import Location
from pairloom.curation.core.progress import say
from pairloom.curation.dataset.reader import Dataset, open_dataset
from pairloom.curation.dataset.verify import problems


def verify(dataset: Location, version: int | None = None) -> Dataset:
    """Returns the version if its checksums and counts agree, and raises PairloomError if it is damaged."""
    opened = open_dataset(dataset, version)
    if found := problems(opened):
        for problem in found[1:]:
            say(problem)
        more = f", and the {len(found) - 1:,} above" if found[1:] else ""
        raise PairloomError(f"version {opened.version} is damaged: {found[0]}{more}")
    return opened

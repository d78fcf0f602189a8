"""`takedown`: removes images for good."""

from collections.abc import Sequence
from typing import Any

from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.curation.core.locations import Location, listed
from pairloom.curation.dataset.reader import open_dataset
from pairloom.curation.filters.blocklists import checked_host
from pairloom.curation.takedown.removals import Takedowns
from pairloom.pipelines.engine.engine import LOCAL, Runner
from pairloom.pipelines.jobs.takedown import run_takedown
from pairloom.trainer.runs.run import known_runs, open_run


def takedown(
    dataset: Location,
    names: Location | Sequence[Location] = (),
    *,
    hosts: str | Sequence[str] = (),
    runs: Location | Sequence[Location] = (),
    dry_run: bool = False,
    exact: bool = False,
    runner: str = LOCAL,
    scheduler: str | None = None,
    workers: int | None = None,
    beam_options: Sequence[str] = (),
) -> dict[str, Any]:
    """Removes images, their copies and their texts from every version for good, and keeps them out of later crawls.

    A name is a URL, path, id, key or SHA-256 as for `explain`, or an image file. `runs` adds to the runs that the
    dataset knows of: the result lists those that trained on the images, and their logs lose the texts.
    A URL that has only near misses is refused, unless `exact` says to block it and leave them.
    The last four options are those of `curate`.
    """
    names, hosts = listed(names), [checked_host(host, "--host") for host in listed(hosts)]
    if not (names or hosts) or not all(map(str.strip, names)):
        raise UsageError("name what to remove: a URL, path, id, key or image file, or a --host")
    chosen = Runner(name=runner, workers=workers, options=beam_options, scheduler=scheduler)
    store = open_dataset(dataset).store
    given = {run.url: run for run in map(open_run, listed(runs))}
    result = run_takedown(store, names, hosts, chosen, dry_run=dry_run, exact=exact)
    known, unread = known_runs(store)
    trained, removed = [], Takedowns.read(store).removal.keys
    for url, run in sorted((known | given).items()):
        try:
            if (use := run.trained_on(result["images"]))["steps"]:
                trained.append({"run": url} | use)
            if not dry_run:
                run.forget(removed)
        except (PairloomError, OSError) as error:
            unread[url] = str(error)
    return result | {"runs": trained, "unreachable_runs": unread}

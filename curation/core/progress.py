"""What long work tells the user, on standard error."""

import os
import sys

from tqdm import tqdm

from pairloom.curation.core.credentials import masked


def say(message: str) -> None:
    tqdm.write(masked(message), file=sys.stderr)


def progress_bar(title: str, total: int | None, unit: str, initial: int = 0) -> tqdm:
    """Shows rate and time left, once the work has lasted a second. A log file gets a line every ten."""
    live = sys.stderr.isatty()
    return tqdm(
        desc=title,
        total=total,
        initial=initial,
        unit=f" {unit}",
        delay=1,
        mininterval=0.2 if live else float(os.environ.get("PAIRLOOM_PROGRESS_SECONDS", 10)),
        miniters=0,
        smoothing=0.1,
        bar_format=None if live else "{desc}: {n_fmt}/{total_fmt} [{elapsed}<{remaining}, {rate_fmt}{postfix}]\n",
    )

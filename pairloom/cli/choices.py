"""Shows what a user could write in place of a name that was not clear."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pairloom.cli.output import show


@contextmanager
def choices_shown(arguments: Namespace, **facts: Any) -> Iterator[None]:
    """The error's one line has room for only a few. `facts` go into the JSON document."""
    from pairloom.curation.report.names import UnclearName

    try:
        yield
    except UnclearName as error:
        lines = (choice for choices in error.choices.values() for choice in choices)
        show(facts | {error.kind: error.choices}, "\n".join(lines), arguments.json)
        raise

"""Staging is a cache, so a staged file that is damaged or missing is given up, and the job makes it again."""

import re
from contextlib import suppress

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.store import Store
from pairloom.curation.dataset import garbage, packs

_SIGNS = re.compile(r"is damaged|is missing|is cut short|No such file")


def broken_staging(store: Store, error: Exception) -> str | None:
    """The staged file that the error blames. Workers' errors reach the driver as text alone."""
    named = re.search(rf"{re.escape(store.root)}/(staging/[\w/.-]+\.(?:json|pack|parquet))", str(error))
    return named[1] if named and (isinstance(error, FileNotFoundError) or _SIGNS.search(str(error))) else None


def give_up(store: Store, name: str) -> None:
    """With a pack go the records that lead to it, so that their rows are read or restored again."""
    if name.startswith(packs.FOLDER):
        for table in garbage.own_files(store, garbage.RECORDS):
            # A second damaged file is met, and given up, in its turn.
            with suppress(PairloomError):
                used = store.read_table(table, ["pack"])["pack"].drop_null().unique().to_pylist()
                store.remove_files([table] * (name in map(packs.pack_path, used)))
    store.remove_files([name])

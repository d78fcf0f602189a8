"""Staging is a cache, so a staged file that is damaged or missing is given up, and the job makes it again."""

import re
from contextlib import suppress
from functools import cache, partial

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.store import Store
from pairloom.curation.dataset import carried, forwarding, garbage, packs

_SIGNS = re.compile(r"is damaged|is missing|is cut short|No such file")


def broken_staging(store: Store, error: Exception) -> str | None:
    """The staged file that the error blames. Workers' errors reach the driver as text alone."""
    named = re.search(rf"{re.escape(store.root)}/(staging/[\w/.-]+\.(?:bin|json|pack|parquet))", str(error))
    return named[1] if named and (isinstance(error, FileNotFoundError) or _SIGNS.search(str(error))) else None


def give_up(store: Store, name: str) -> None:
    """With a pack go the records that lead to it, so that their rows are read or restored again."""
    # A job that carries work forward does not look at it, and would not make the file again.
    store.remove(carried.FOLDER)
    store.remove_files([name])
    if not name.startswith(garbage.PIXELS):
        return
    # A missing shard takes many retired packs with it, and each would cost the job another start.
    retired = garbage.retired_packs(store)
    for pack, is_cut_off in zip(retired, store.for_each(partial(_is_cut_off, store), retired), strict=True):
        store.remove_files([forwarding.forwarding_path(pack)] * is_cut_off)
    is_stored = cache(partial(packs.is_stored, store))
    for table in garbage.own_files(store, garbage.RECORDS):
        # A second damaged file is met, and given up, in its turn.
        with suppress(PairloomError):
            used = store.read_table(table, ["pack"])["pack"].drop_null().unique().to_pylist()
            store.remove_files([table] * (not all(map(is_stored, used))))


def _is_cut_off(store: Store, pack: str) -> bool:
    with suppress(PairloomError):
        return not all(map(store.exists, forwarding.files_of(store, pack)))
    return False

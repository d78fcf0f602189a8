"""The hashes under which the index of names lists a table, and those under which a name is looked up.

Every row that `names.answers` or `Removal.covers` would find shares a hash with what was asked for.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import stable_hashes
from pairloom.curation.fetching.spellings import URL_COLUMNS, last_pieces, loose_paths, url_paths
from pairloom.curation.report.names import NAMING_COLUMNS, Spellings, is_url

# The same text gets another hash as a URL's path and as a file's name.
_PATH, _FILE = 0x9E3779B9, 0x7F4A7C15


def hashes_in(store: Store, path: str) -> np.ndarray:
    """Of a ledger, or of the doubtful pairs in a table of matches."""
    table = store.read_table(path, [*NAMING_COLUMNS, "other", "verdict"])
    if "other" in table.column_names:
        table = table.filter(pc.field("verdict") == "doubtful")
    values = {name: table[name].drop_null().unique() for name in table.column_names if name != "verdict"}
    found = [_hashes(column) for column in values.values()]
    found += [_paths(values[name]) for name in URL_COLUMNS if name in values]
    found += [_files(values["origin"])] if "origin" in values else []
    return np.unique(np.concatenate(found)).astype(np.uint32)


def hashes_for(names: Spellings, *, by_ending: bool) -> np.ndarray:
    typed = [name.strip() for name in names if is_url(name) != by_ending]
    if by_ending:
        return _files(pa.array(typed, pa.string()))
    return hashes_of((spelling for its in names.values() for spelling in its), urls=typed)


def hashes_of(values: Iterable[str], urls: Iterable[str] = ()) -> np.ndarray:
    """For rows that have one of the values as it is, or one of the URLs in any spelling."""
    exact, addresses = pa.array(values, pa.string()), pa.array(urls, pa.string())
    return np.concatenate([_hashes(exact), _hashes(addresses), _paths(addresses)])


def _paths(urls: pa.Array) -> np.ndarray:
    return _hashes(url_paths(urls)) ^ _PATH


def _files(names: pa.Array) -> np.ndarray:
    return _hashes(last_pieces(loose_paths(names))) ^ _FILE


def _hashes(strings: pa.Array) -> np.ndarray:
    return stable_hashes(pa.chunked_array([strings]))

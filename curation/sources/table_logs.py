"""Tables with a transaction log, whose folders also hold the files of rows that were changed or deleted."""

import json
import posixpath
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from pairloom.curation.core.errors import PairloomError, RowFailure
from pairloom.curation.sources.clutter import is_clutter
from pairloom.curation.sources.files import Volume
from pairloom.curation.sources.guessing import partition_values

DELTA = "Delta"
_LOGS = {
    DELTA: r"_delta_log/",
    "Hudi": r"\.hoodie/",
    "Spark streaming": r"_spark_metadata/",
    "Iceberg": r"metadata/[^/]*\.metadata\.json(?:\.gz)?$",
    "Paimon": r"snapshot/snapshot-\d+$",
    "Lance": r"_versions/\d+\.manifest$",
}
_ANY_LOG = re.compile(f"(?:^|/)(?:{'|'.join(f'({pattern})' for pattern in _LOGS.values())})")
_LOG_FILE = re.compile(r"(\d{20})\.(json|checkpoint(\.\d+\.\d+)?\.parquet)")
# With these, the files no longer say by themselves what the table holds.
_UNREAD_FEATURES = {"deletionVectors", "columnMapping", "v2Checkpoint"}
_EXPORT = "export its rows to plain Parquet files, and name those"


def logged_tables(names: Iterable[str]) -> dict[str, str]:
    """The format of each table among a folder's files, by its own folder: "" or one that ends with a slash."""
    matches = filter(None, map(_ANY_LOG.search, names))
    tables: dict[str, str] = {}
    for match in matches:
        group = match.lastindex or 1
        tables.setdefault(match.string[: match.start(group)], list(_LOGS)[group - 1])
    # A table in a bin is no more data than anything else there.
    return {start: name for start, name in tables.items() if not is_clutter(start)}


def refusal(url: str, name: str) -> PairloomError:
    return PairloomError(f"{url} is a table in the {name} format, whose files may hold deleted rows: {_EXPORT}")


def is_delta_table(volume: Volume, folder: str) -> bool:
    return _is_folder(volume, folder, "_delta_log")


def require_outside_tables(volume: Volume, folder: str) -> None:
    """For a folder of Parquet files that may be only a part of a table, as a glob or a partition's folder is."""
    for _ in partition_values(posixpath.join(folder, "")):
        folder = posixpath.dirname(folder)
    if is_delta_table(volume, folder):
        advice = "name the table's own folder, so that only its current rows are read"
        raise PairloomError(f"the source is a part of the Delta table {volume.url(folder)}: {advice}")
    if _is_folder(volume, folder, ".hoodie"):
        raise refusal(volume.url(folder), "Hudi")
    parent, name = posixpath.split(folder)
    if name == "data" and _is_folder(volume, parent, "metadata"):
        for table in logged_tables(f"metadata/{name}" for name in volume.names_in(f"{parent}/metadata")).values():
            raise refusal(volume.url(parent), table)


def delta_files(volume: Volume, folder: str) -> dict[str, dict[str, Any]]:
    """The files of a Delta table's newest version, each with the values of its partition columns."""
    from deltalake import DeltaTable

    url = volume.url(folder)
    # The library is given a copy of the log, so that it needs no credentials and reaches nothing by itself.
    with tempfile.TemporaryDirectory() as copy:
        _copy_log(volume, posixpath.join(folder, "_delta_log"), Path(copy, "_delta_log"))
        try:
            table = DeltaTable(copy)
            features = set(table.protocol().reader_features or ())
            if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
                features.add("columnMapping")
            actions = pa.table(table.get_add_actions()).to_pylist()
        except Exception as error:  # The library meets damage with errors of many types.
            cause = str(error).replace(copy, url).strip().partition("\n")[0]
            raise PairloomError(f"cannot read the log of the Delta table {url}: {cause}") from None
    if unread := sorted(features & _UNREAD_FEATURES):
        raise PairloomError(f"the Delta table {url} uses {unread[0]}, which pairloom does not read: {_EXPORT}")
    try:
        files = {volume.resolve(unquote(action["path"]), folder): action.get("partition") or {} for action in actions}
    except RowFailure:
        raise PairloomError(f"the Delta table {url} has files on another file system: {_EXPORT}") from None
    return {path: json.loads(json.dumps(files[path], default=str)) for path in sorted(files)}


def _is_folder(volume: Volume, parent: str, name: str) -> bool:
    return not volume.is_web and volume.stamp(posixpath.join(parent, name)) is not None


def _copy_log(volume: Volume, log: str, copy: Path) -> None:
    """From the last checkpoint on."""
    copy.mkdir()
    entries = [match for name in volume.names_in(log) if (match := _LOG_FILE.fullmatch(name))]
    start = max((match[1] for match in entries if match[2] == "checkpoint.parquet"), default="")
    for match in entries:
        if match[1] >= start:
            with volume.open(posixpath.join(log, match[0])) as stream, (copy / match[0]).open("wb") as file:
                shutil.copyfileobj(stream, file)

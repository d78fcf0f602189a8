"""Shards and reports travel, so they name local files from their source down, and tell nothing of the folders above."""

import posixpath
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

# What users wrote, as opposed to where it was read from.
_TEXTS = ("text", "phrase")


class SourcePaths:
    def __init__(self, sources: Iterable[str]) -> None:
        # fsspec writes a file inside a local archive as zip://FILE::/ARCHIVE.
        local = (source.rpartition("::")[2].removeprefix("file://") for source in sources)
        self._sources = {source for source in local if source.startswith("/")}
        self._parents = set(map(posixpath.dirname, self._sources)) - {"/"}

    def short(self, path: str) -> str:
        """A file that is under no source's folder keeps its name alone."""
        chain, mark, last = path.rpartition("::")
        if not (last := last.removeprefix("file://") if mark else last).startswith("/"):
            return path
        folder, name = posixpath.split(last)
        return chain + mark + self._short_folder(folder) + name

    def short_column(self, paths: pa.Array) -> pa.Array:
        if pc.any(pc.match_substring(paths, "::")).as_py():
            return pa.array([path and self.short(path) for path in paths.to_pylist()], pa.string())
        if not pc.any(pc.starts_with(paths, "/")).as_py():
            return paths
        parts = pc.extract_regex(paths, r"(?s)^(?P<folder>/(?:.*/)?)(?P<name>[^/]*)$")
        folders = pc.struct_field(parts, "folder").dictionary_encode()
        short = pa.array([self._short_folder(posixpath.dirname(at)) for at in folders.dictionary.to_pylist()])
        joined = pc.binary_join_element_wise(short.take(folders.indices), pc.struct_field(parts, "name"), "")
        return pc.coalesce(joined, paths)

    def short_inside(self, value: Any) -> Any:
        """For a JSON value: its paths, and its sentences that quote one."""
        if isinstance(value, list | tuple):
            return list(map(self.short_inside, value))
        if isinstance(value, dict):
            short: dict[str, Any] = {}
            for name, inner in value.items():
                new_name = self.short_inside(name)
                # Two sources may differ only in the folders that are left out.
                new_name += f" ({len(short) + 1})" * (new_name in short)
                short[new_name] = inner if name in _TEXTS else self.short_inside(inner)
            return short
        if not (isinstance(value, str) and "/" in value):
            return value
        mark = "@" * value.startswith("@/")
        return mark + self.without_folders(self.short(value.removeprefix(mark)))

    def without_folders(self, text: str) -> str:
        """For text that may quote a path anywhere."""
        for opening in ('"', "'", " "):
            start = 0
            while start := text.find(f"{opening}/", start) + 1:
                text = text[:start] + text[start + self._hidden_length(text[start:]) :]
        return text

    def without_folders_in(self, names: pa.Array) -> pa.Array:
        """For users' own names, of which only some are paths."""
        if not pc.any(pc.starts_with(names, "/")).as_py():
            return names
        return pa.array([name and name[self._hidden_length(name) :] for name in names.to_pylist()], pa.string())

    def _short_folder(self, folder: str) -> str:
        hidden = self._hidden_length(f"{folder}/")
        return f"{folder}/"[hidden:] if hidden else ""

    def _hidden_length(self, path: str) -> int:
        """How much of its start lies above the nearest source."""
        folder = path
        while (folder := folder.rpartition("/")[0]).strip("/"):
            if folder in self._sources:
                return folder.rfind("/") + 1
            if folder in self._parents:
                return len(folder) + 1
        return 0

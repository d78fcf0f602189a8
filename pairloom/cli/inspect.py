"""The command that shows how sources will be read."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import pairloom
from pairloom.cli.options import add_command, add_settings
from pairloom.cli.output import show
from pairloom.curation.report.text import counted
from pairloom.curation.sources.notes import Notes

_TEXT_SHOWN, _ORIGIN_SHOWN, _NAME_SHOWN, _UNUSED_SHOWN = 100, 48, 40, 20


def add_commands(commands: Any) -> None:
    command = add_command(commands, "inspect", inspect, json=True)
    command.add_argument("sources", nargs="+", metavar="SOURCE", help="a file, folder, glob or fsspec URL")
    add_settings(command)


def inspect(arguments: Namespace) -> None:
    """Show how sources will be read: each column's role, what is unused, and the first pairs."""
    from pairloom.curation.core.config import parse_assignments

    result = pairloom.inspect(arguments.sources, settings=parse_assignments(arguments.set), config=arguments.config)
    blocks = ["\n".join(_source_lines(source)) for source in result["sources"]]
    if more := result["sources_not_shown"]:
        blocks.append(f"Not shown: {counted(more, 'more source')}.")
    text = "\n\n".join(blocks + Notes.summed([result["notes"]]).lines())
    encoding = sys.stdout.encoding or "utf-8"
    # A terminal may lack a caption's letters, and a file's name need not be valid Unicode.
    show(result, text.encode(encoding, "backslashreplace").decode(encoding), arguments.json)


def _source_lines(source: dict[str, Any]) -> Iterator[str]:
    yield f"{source['source']}: {source['kind']}"
    shown = []
    for table in source["tables"]:
        if table["columns"] not in shown:
            shown.append(table["columns"])
            yield f"  Columns of {table['file']}:"
            yield from _column_lines(table["columns"])
    seen = f"{counted(source['images_seen'], 'image')}, {source['images_without_text']:,} without a text"
    yield f"  {'In all' if source['is_whole'] else 'Only the start was read'}: {seen}, {source['failures']:,} failed."
    yield from (f"  {line}" for line in Notes.summed([source["notes"]]).lines())
    origins = [_end_of(pair["origin"]) for pair in source["pairs"]]
    yield "  First pairs:" if origins else "  No pairs."
    for origin, pair in zip(origins, source["pairs"], strict=True):
        text = (
            f"[{pair['lang']}] {pair['text'][:_TEXT_SHOWN]}" if pair["text"] else f"({pair['text_issue'] or 'no text'})"
        )
        failure = f"failed as {pair['reason']}: " if pair["reason"] else ""
        yield f"    {origin:{max(map(len, origins))}}  {failure}{text}"


def _column_lines(columns: list[dict[str, Any]]) -> Iterator[str]:
    unused = [column for column in columns if column["role"] == "unused"]
    shown = [column for column in columns if column["role"] != "unused"] + unused[:_UNUSED_SHOWN]
    width = min(max((len(column["name"]) for column in shown), default=1), _NAME_SHOWN)
    for column in shown:
        lang = f" ({column['lang']})" if column["lang"] else ""
        yield f"    {column['name'][:_NAME_SHOWN]:{width}}  {column['role']}{lang}"
    if len(unused) > _UNUSED_SHOWN:
        yield f"    and {counted(len(unused) - _UNUSED_SHOWN, 'more unused column')}"


def _end_of(origin: str) -> str:
    return origin if len(origin) <= _ORIGIN_SHOWN else f"...{origin[3 - _ORIGIN_SHOWN :]}"

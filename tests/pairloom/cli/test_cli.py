import json
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import pairloom
from pairloom.cli.arguments import parser
from pairloom.cli.main import main
from tests import commands
from tests.drawing import rows, write_table


def test_help_loads_no_heavy_library():
    script = "import sys, pairloom.cli.main as cli; cli.parser().format_help(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"apache_beam", "ray", "torch", "pyarrow", "numpy", "pydantic"}


def leaves(command, words=()):
    groups = [action.choices for action in command._actions if isinstance(action.choices, dict)]
    if not groups:
        yield " ".join(words), command
    for name, inner in groups[0].items() if groups else ():
        yield from leaves(inner, (*words, name))


def test_every_argument_has_help_and_every_command_a_function():
    page = (Path(__file__).parents[3] / "docs/python.md").read_text()
    for name, command in leaves(parser()):
        assert command.description and [action.dest for action in command._actions if not action.help] == [], name
        assert re.search(rf"^\|[^|]*`{name}`[^|]*\| `", page, re.MULTILINE), f"docs/python.md has no row for {name}"
    assert [name for name in dir(pairloom) if not (getattr(pairloom, name) and re.search(rf"\b{name}\b", page))] == []


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("", 0, "curate  "),
        ("--version", 0, f"pairloom {version('pairloom')}"),
        ("curate a --out out b", 2, "go together, before the options (see `pairloom curate --help`)"),
        ("curate --out out --exclude test-1 test-2", 2, "is test-2 to be excluded too?"),
    ],
)
def test_what_the_parser_answers_by_itself(capsys, command, status, message):
    with pytest.raises(SystemExit, match=str(status)):
        main(command.split())
    assert message in "".join(capsys.readouterr())


def test_curate_report_verify_and_shards(tmp_path):
    source, out = write_table(tmp_path / "a.parquet", rows([1, 2, 3])), tmp_path / "out"
    printed = json.loads(commands.run("curate", source, "--out", out, "--json").stdout)
    assert printed == json.loads(commands.run("report", out, "--json").stdout)
    assert (printed["pairs"], printed["samples"], printed["languages"]["de"]["kept"]) == (6, 3, 3)
    assert "6 kept" in commands.run("report", out).stdout
    assert "Nothing has changed" in commands.run("curate", source, "--out", out).stderr
    assert "is whole" in commands.run("verify", out).stdout
    shutil.move(commands.run("shards", out).stdout.strip(), tmp_path)
    assert "is missing" in commands.run("verify", out, expect=1).stderr


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("curate a.parquet --out out --set image.shortside=64", 2, "did you mean 'image.short_side'"),
        ("curate a.parquet --out out --set image.short_side=-1", 2, "image.short_side=-1"),
        ("curate a.parquet --out out --config none.yaml", 2, "none.yaml"),
        ("curate a.parquet --out out --workers 0", 2, "--workers 0"),
        ("curate a.parquet --out out --runner Nonesuch", 2, "--runner Nonesuch"),
        ("curate a.parquet --out a.parquet", 2, "is a file"),
        ("curate a.parquet --out memory://out", 2, "this process only"),
        ("curate a.parquet --out nonesuch://out", 2, "nonesuch"),
        ("curate --out out", 2, "at least one source"),
        ("curate missing.parquet --out out", 1, "missing.parquet"),
        ("train . --out out --recipe huge", 2, "choose from tiny"),
        ("train . --out out --set stepz=3", 2, "did you mean 'steps'"),
        ("train . --out .", 2, "neither empty nor a run"),
        ("train . --out out", 1, "not a dataset"),
        ("demo a.parquet", 2, "is a file"),
        ("token add ops --role admin --home .", 2, "no service has run in"),
        ("report out", 1, "not a dataset"),
        ("classify . a.parquet cat", 1, "cannot be read as an image"),
        ("eval zeroshot . . --template photo", 2, "has no {}"),
    ],
)
def test_mistakes_get_one_line_and_leave_nothing(tmp_path, monkeypatch, capfd, command, status, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PAIRLOOM_DEBUG", raising=False)
    write_table("a.parquet", rows([1]))
    assert main(command.split()) == status
    output, errors = capfd.readouterr()
    assert output == "" and errors.count("\n") == 1 and message in errors
    assert not (tmp_path / "out").exists()

"""The benchmarks are too slow for the tests, but a renamed function must not break them unseen."""

import ast
import importlib
import importlib.util
from pathlib import Path


def test_every_name_that_a_benchmark_imports_from_us_exists():
    files = sorted((Path(__file__).parents[2] / "benchmarks").rglob("*.py"))
    wanted = {
        (node.module, alias.name)
        for file in files
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("pairloom.")
        for alias in node.names
    }
    missing = [
        f"{module}.{name}"
        for module, name in sorted(wanted)
        if not (hasattr(importlib.import_module(module), name) or importlib.util.find_spec(f"{module}.{name}"))
    ]
    assert wanted and not missing

"""The examples on the manual's pages."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.DOTALL | re.MULTILINE)
# A line, and those that a backslash or an open single quote joins to it.
_COMMAND = re.compile(r"^(?!#)(?:\\\n|'[^']*'|#.*|.)+", re.MULTILINE)


def examples(page):
    """Each shell command and each Python block, in order, with its language."""
    for _, language, block in _BLOCK.findall(page.read_text()):
        if language == "python":
            yield "python", textwrap.dedent(block)
        elif language in ("sh", ""):
            yield from (("sh", command.replace("\\\n", " ")) for command in _COMMAND.findall(textwrap.dedent(block)))


def command_in(page, start):
    (found,) = (text for language, text in examples(ROOT / page) if language == "sh" and text.startswith(start))
    return found

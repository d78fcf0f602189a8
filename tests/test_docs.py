import re
import shlex
from pathlib import Path

import pytest

from pairloom.cli.arguments import parser
from pairloom.cli.settings import settings_reference
from pairloom.curation.config import parse_assignments, resolve
from pairloom.curation.settings import CurateSettings
from pairloom.trainer.recipes import recipe_settings
from pairloom.trainer.settings import TrainSettings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text() == settings_reference() + "\n", "run: pairloom settings"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    text = page.read_text().replace("\\\n", " ")
    for line in re.findall(r"^pairloom (.*)", "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)), re.MULTILINE):
        arguments = parser().parse_args(words := shlex.split(line, comments=True))
        if section := {"curate": CurateSettings, "train": TrainSettings}.get(words[0]):
            embedding = {"embed.enabled": True} if getattr(arguments, "embed", False) else {}
            recipe = recipe_settings(arguments.recipe) if getattr(arguments, "recipe", None) else {}
            resolve(section, recipe, parse_assignments(arguments.set), embedding)
    assert [link for link in re.findall(r"\]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()] == []

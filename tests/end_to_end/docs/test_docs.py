"""The manual's examples are run, on small inputs and models, and for a few steps."""

import http.server
import re
import shlex
import shutil
import subprocess
import threading
from functools import partial

import pytest
import yaml

import pairloom
from pairloom.cli.arguments import parser
from pairloom.curation.core.config import parse_assignments, resolve
from pairloom.curation.settings import CurateSettings
from pairloom.trainer.config.recipes import recipe_settings
from pairloom.trainer.config.settings import TrainSettings
from tests.end_to_end.docs import inputs
from tests.end_to_end.docs.pages import PAGES, ROOT, command_in, examples
from tests.end_to_end.docs.reader import STEPS, Reader
from tests.upkeep import in_this_process  # noqa: F401

# These need a bucket, a cluster or another released model, and are only parsed.
OUT_OF_REACH = re.compile(r"s3://|--address|--scheduler|--runner|timm/|google/vit")
# Run by tests/trainer/export/test_export.py, which also checks what it learns.
RUN_ELSEWHERE = "LlavaForConditionalGeneration"


def can_run(language, text):
    is_ours = language == "python" or re.match(r"pairloom |curl |\w+=\$\(", text)
    return is_ours and not OUT_OF_REACH.search(text) and RUN_ELSEWHERE not in text


def runnable(page):
    return [example for example in examples(page) if can_run(*example)]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, small_default_models, without_ray):
    """The folder of inputs, and that of a finished dataset and run."""
    given, finished = (tmp_path_factory.mktemp(name) for name in ("inputs", "finished"))
    inputs.write_evaluation_sets(given)
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=given)
    with pytest.MonkeyPatch.context() as patch, http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        patch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        sources = inputs.write_sources(given, f"http://127.0.0.1:{server.server_port}")
        dataset = pairloom.curate(sources, finished / "dataset", embed=True, workers=1)
        pairloom.train(dataset, finished / "run", settings={"steps": STEPS, "decoder.weight": 1})
        yield given, finished
        server.shutdown()


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)], ids=lambda page: page.name)
def test_examples_run(page, workspace, tmp_path, monkeypatch):
    if any(text.startswith("curl") for _, text in runnable(page)) and not shutil.which("curl"):
        pytest.skip("needs curl")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("PAIRLOOM_HOME", "PAIRLOOM_DATABASE"):
        monkeypatch.delenv(name, raising=False)
    with Reader(*workspace) as reader:
        for language, text in runnable(page):
            getattr(reader, language)(text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse(page):
    for _, line in (example for example in examples(page) if example[1].startswith("pairloom ")):
        arguments = parser().parse_args(words := shlex.split(line, comments=True)[1:])
        if section := {"curate": CurateSettings, "train": TrainSettings}.get(words[0]):
            embedding = {"embed.enabled": True} if getattr(arguments, "embed", False) else {}
            recipe = recipe_settings(arguments.recipe) if getattr(arguments, "recipe", None) else {}
            resolve(section, recipe, parse_assignments(arguments.set), embedding)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"]({page.relative_to(ROOT)})" not in readme] == []


def test_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text() == pairloom.settings_reference() + "\n", "run: pairloom settings"


def test_the_cluster_guide_trains_as_the_kubernetes_job_does():
    """The job's command is run on two Ray nodes by another test."""
    job = yaml.safe_load((ROOT / "deploy/kubernetes/components/ray-job/job.yaml").read_text())["spec"]["entrypoint"]
    guide = command_in("docs/guides/ray-cluster.md", "pairloom train")
    assert parser().parse_args(guide.split()[1:]) == parser().parse_args(job.split()[1:])


@pytest.mark.skipif(not shutil.which("kustomize"), reason="needs kustomize")
def test_the_cluster_guide_names_every_image(tmp_path):
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    steps = [command_in("docs/guides/ray-cluster.md", start) for start in ("cd ", "kustomize ")]
    script = "\n".join(["REGISTRY=registry.example", *steps, "kustomize build ."])
    built = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, text=True)
    assert set(re.findall(r"image: (\S+)", built)) == {f"registry.example/pairloom:{tag}" for tag in ("cpu", "cuda")}

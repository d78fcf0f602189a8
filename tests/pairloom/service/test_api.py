"""The API against its own OpenAPI document, and the pages about runs."""

import shutil
import subprocess
import sys

import pyarrow as pa
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance
from selectolax.lexbor import LexborHTMLParser

import pairloom
from pairloom.service.jobs.folder import JobFolder
from pairloom.service.jobs.supervisor import _cause
from pairloom.trainer.reports.charts import curves_of
from tests.pairloom.service.serving import Inside, curating


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """Nothing ticks, so no generated job is started and no generated webhook is called."""
    served = Inside(tmp_path_factory.mktemp("api"))
    served.submit(curating())
    return served


def test_generated_requests_cause_no_server_error(api):
    schema = schemathesis.openapi.from_asgi("/openapi.json", api.app)
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 25
    for operation in operations:
        modes = (operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode)

        @settings(
            max_examples=12 if operation.body else 3,
            deadline=None,
            derandomize=True,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(st.one_of(*modes))
        def check(case):
            headers = {"Authorization": f"Bearer {api.token}"}
            case.call_and_validate(headers=headers, checks=[not_a_server_error, response_schema_conformance])

        check()


def test_a_listed_run_has_curves(inside, embedded, without_ray):
    shutil.copytree(embedded.url, inside.root / "dataset")
    small = {"steps": 4, "batch_size": 8, "device": "cpu", "precision": "float32"}
    pairloom.train(inside.root / "dataset", inside.root / "runs/a", settings=small)
    inside.client.post("/api/runs", json={"location": "runs/a"}).raise_for_status()
    run = inside.client.get("/api/runs/1").json()
    assert (run["curves"]["step"], run["checkpoints"]) == ([1, 2, 3, 4], [4])
    page = LexborHTMLParser(inside.client.get("/runs/1").text)
    assert len(page.css("svg[aria-label='loss by step'] circle")) == 4
    assert inside.submit({"kind": "train", "dataset": "dataset", "run": "runs/a"}), "its own settings are allowed"


def test_long_curves_are_averaged():
    steps = list(range(1, 901))
    curves = curves_of(pa.table({"step": steps, "loss": pa.array(steps, pa.float64()), "phase": ["a"] * 900}))
    assert curves == {"step": steps[2::3], "loss": steps[1::3]}


def test_following_a_log_gives_each_line_once(tmp_path):
    folder, text = JobFolder(tmp_path), "".join(f"größer {number}\n" for number in range(50))
    folder.log.write_text(text + "\rReading: 5/20 [00:01<00:03, 4.1 rows/s]\n")
    pieces = [folder.read_log(0, 25)]
    while pieces[-1].text:
        pieces.append(folder.read_log(pieces[-1].offset, 25))
    assert "".join(piece.text for piece in pieces).startswith(text)
    assert folder.progress().model_dump() == {"stage": "Reading", "done": 5, "total": 20, "left": "00:03"}


def test_a_retry_that_dies_silently_is_not_given_the_first_try_s_cause(tmp_path):
    (folder := JobFolder(tmp_path)).log.write_text("$ pairloom gc a\npairloom: no space\n")
    assert _cause(1, folder) == "no space"
    folder.log.write_text(folder.log.read_text() + "$ pairloom gc a\n")
    assert _cause(1, folder) == "ended with status 1"


def test_the_service_loads_no_engine():
    check = "import sys, pairloom.service.server; print({'torch', 'ray', 'apache_beam'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"

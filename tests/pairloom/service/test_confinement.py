"""Every location here is in the test's own folder, or is refused before anything is opened."""

import json
import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pairloom
from pairloom.cli.main import main
from pairloom.curation.core.config import fields_of
from pairloom.curation.core.errors import UsageError
from pairloom.curation.settings import CurateSettings
from pairloom.service.jobs.allowed_settings import ALLOWED, SettingsCheck
from pairloom.service.jobs.specs import STEPS
from pairloom.service.policy import Policy
from pairloom.trainer.config.settings import TrainSettings
from tests.drawing import jpeg
from tests.pairloom.service.serving import Inside, curating


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """With a dataset that a job made from a table that points in and out of the root."""
    folder = tmp_path_factory.mktemp("confined")
    served, outside = Inside(folder), folder / "root-outside"
    outside.mkdir()
    (outside / "private.jpg").write_bytes(jpeg(1))
    (served.root / "own.jpg").write_bytes(jpeg(2))
    (served.root / "door").symlink_to(outside)
    (served.root / "link.jpg").symlink_to(outside / "private.jpg")
    images = ["own.jpg", "link.jpg", "door/private.jpg", "../root-outside/private.jpg", outside / "private.jpg"]
    (served.root / "a.csv").write_text("image,text\n" + "".join(f"{image},a red boat\n" for image in images))
    assert served.ended(*served.submit(curating("dataset", "a.csv")))["state"] == "succeeded"
    return served


def test_paths_inside_a_table_stay_under_the_roots(served):
    reasons = pairloom.open_dataset(served.root / "dataset").ledger()["reason"].to_pylist()
    assert reasons == [None] + ["path_not_allowed"] * 4


@pytest.mark.parametrize("source", ["l*.jpg", "."])
def test_a_glob_or_a_folder_cannot_lead_out(served, source):
    job = served.ended(*served.submit(curating("other", source)))
    assert job["state"] == "failed" and "outside the folders" in job["message"]


def test_a_link_made_after_submitting_is_caught_when_the_job_starts(served):
    (number,) = served.submit(curating("later/dataset", "a.csv"))
    (served.root / "later").symlink_to(served.root / "door")
    assert "outside the service's roots" in served.ended(number)["message"]
    assert os.listdir(served.root / "door") == ["private.jpg"]


@pytest.mark.parametrize(
    "location",
    [
        "../root-outside",
        "door/x",
        "~/x",
        "file://{root}/../home",
        "zip://a::{root}/a.zip",
        "memory://x",
        "{root}-outside",
    ],
)
def test_locations_outside_the_roots_are_refused(served, location):
    location = location.format(root=served.root)
    for step in (
        curating(location),
        curating("dataset", location),
        curating("dataset") | {"exclude": [location]},
        curating("dataset") | {"move_sources": {"old": location}},
        curating("dataset", **{"balance.concepts": location}),
        curating("dataset", **{"filter.blocked_hosts": f"a.test, @{location}"}),
        curating("dataset", **{"filter.blocked_hashes": [f"@{location}"]}),
        curating("dataset", **{"embed.model": location}),
        {"kind": "train", "dataset": "dataset", "run": location},
        {"kind": "train", "dataset": "dataset", "run": "run", "settings": {"model.start_from": location}},
        {"kind": "train", "dataset": "dataset", "run": "run", "settings": {"eval.retrieval": location}},
        {"kind": "takedown", "dataset": "dataset", "examples": [location]},
    ):
        assert "outside the service's roots" in served.submit(step, expect=422), step
    for kind in ("datasets", "runs"):
        assert served.client.post(f"/api/{kind}", json={"location": location}).status_code == 422


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("filter.function", "rules.py:keep", "cannot be set over HTTP"),
        ("fetch.allow_private", True, "cannot be set over HTTP"),
        ("fetch.opt_outs", "false", "cannot be set over HTTP"),
        ("fetch.user_agent", "other", "cannot be set over HTTP"),
        ("fetch.per_host", "17", "at most 16"),
        ("fetch", {"allow_private": True}, "settings.fetch"),
        ("embed.model", "someone/model", "serve --model"),
        ("balance.concepts", "*.txt", "only a source may"),
    ],
)
def test_no_code_and_no_looser_guard(served, key, value, cause):
    assert cause in served.submit(curating("dataset", **{key: value}), expect=422)


def test_a_setting_is_refused_until_it_is_listed(served):
    class Later(CurateSettings):
        plugin: str | None = None

    check = SettingsCheck(Later, served.service.policy, {})
    for given_now, stored in (({"plugin": "x"}, {}), ({}, {"plugin": "x"})):
        with pytest.raises(UsageError, match="over HTTP"):
            check.admitted(given_now, stored, "dataset")
    assert ALLOWED - {key for section in (CurateSettings, TrainSettings) for key, _ in fields_of(section)} == set()


def test_values_never_become_options(served):
    step = {"kind": "takedown", "dataset": "dataset", "names": ["--run=x"], "hosts": ["--workers=9"]}
    (spec,) = STEPS.validate_python([step])
    assert spec.arguments(served.service.policy) == ["--host=--workers=9", "--", "dataset", "--run=x"]


def planted(served, name, change):
    copy = shutil.copytree(served.root / "dataset", served.root / name)
    manifest = json.loads((path := copy / "versions/000001.json").read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))
    return name


@pytest.mark.parametrize(
    ("key", "value"),
    [("balance.concepts", "../../token"), ("filter.blocked_hosts", ["@{root}/door/x"]), ("fetch.allow_private", True)],
)
def test_settings_that_a_dataset_keeps_are_checked_too(served, key, value):
    value = json.loads(json.dumps(value).replace("{root}", str(served.root)))
    name = planted(served, key, lambda manifest: manifest["settings"].update({key: value}))
    for step in (curating(name), {"kind": "train", "dataset": name, "run": "run"}):
        assert f"keeps the setting {key}" in served.submit(step, expect=422)


def test_a_stored_source_outside_the_roots_is_not_read_again(served):
    outside = {"location": str(served.root / "door"), "stored_with": "other settings"}
    name = planted(served, "stored", lambda manifest: manifest["sources"][0].update(outside))
    job = served.ended(*served.submit(curating(name)))
    assert "outside the folders" in served.client.get(f"/api/jobs/{job['id']}/log").text


def test_a_manifest_cannot_make_the_service_show_its_own_files(served):
    name = planted(served, "page", lambda manifest: manifest["report_page"].update(path="../../home/token"))
    number = served.client.post("/api/datasets", json={"location": name}).json()["id"]
    response = served.client.get(f"/datasets/{number}/report")
    assert response.status_code == 422 and served.token not in response.text


@given(
    st.lists(st.sampled_from(["..", ".", "a", "door", "link.jpg", "root", "root-outside", "", "x:", "~"]), max_size=6)
)
def test_whatever_is_located_is_really_under_the_root(served, names):
    try:
        location = served.service.policy.located("/".join(names))
    except UsageError:
        return
    assert os.path.commonpath([os.path.realpath(location), served.root]) == str(served.root)


def test_urls_are_matched_by_whole_names():
    policy = Policy(roots=["s3://bucket/team"])
    assert policy.located("a/b/") == "s3://bucket/team/a/b"
    for location in (
        "s3://bucket/team2",
        "s3://bucket/team/../x",
        "s3://bucket/team/%2e%2e/x",
        "gs://bucket/team",
        "/x",
    ):
        with pytest.raises(UsageError):
            policy.located(location)


def test_a_root_may_not_hold_the_home(tmp_path, capsys):
    assert main(["serve", "--port=0", f"--home={tmp_path}/home", f"--root={tmp_path}"]) == 2
    assert "the service's own files" in capsys.readouterr().err

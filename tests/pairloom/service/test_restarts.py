"""Real processes: the service is killed while a job waits for an image that the test holds back."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import pairloom
from tests.commands import run, wait_for
from tests.drawing import jpeg
from tests.pairloom.service.serving import Served, curating

OWN_SERVER = [
    "--set=fetch.allow_private=true",
    "--set=fetch.opt_outs=false",
    "--set=fetch.silence=300",
    "--set=fetch.timeout=300",
]


@pytest.fixture
def images():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            server.release.wait()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(jpeg(1))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.release = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.release.set()
        server.shutdown()


def held_job(served, images, *followers):
    (served.root / "a.csv").write_text(f"url,text\nhttp://127.0.0.1:{images.server_port}/a.jpg,a red boat\n")
    served.submit(curating("dataset", "a.csv"), *followers)
    wait_for(lambda: images.requests)


def starts(served, number):
    return served.client.get(f"/api/jobs/{number}/log?offset=0").json()["text"].count("$ pairloom ")


def test_killing_the_service_loses_no_job_and_repeats_none(tmp_path, database, images):
    with Served(tmp_path, f"--database={database}", *OWN_SERVER) as served:
        held_job(served, images, {"kind": "gc", "dataset": "dataset", "keep": 1, "dry_run": True})
        before = served.processes()
        served.kill()
        served.start()
        # Once this has ended, the new service has been through its jobs.
        (probe,) = served.submit({"kind": "gc", "dataset": "absent", "keep": 1})
        assert "is not a dataset" in served.ended(probe)["message"]
        assert [served.job(number)["state"] for number in (1, 2)] == ["running", "queued"]
        assert served.processes() == before and len(before) == 2

        served.kill()
        images.release.set()
        wait_for(lambda: served.pause() or not served.processes())
        served.start()
        assert [served.ended(number)["state"] for number in (1, 2)] == ["succeeded", "succeeded"]
        assert (starts(served, 1), starts(served, 2), images.requests) == (1, 1, ["/a.jpg"])
        assert "Version 1: 1 sample " in served.job(1)["output"]
    entries = list(map(json.loads, served.log.read_text().splitlines()))
    assert {"job started", "request"} <= {entry["message"] for entry in entries}
    assert {entry["level"] for entry in entries} == {"info"} and served.token not in served.log.read_text()


def test_a_job_is_resumed_after_the_machine_goes_down_and_can_be_cancelled(tmp_path, images):
    with Served(tmp_path, *OWN_SERVER) as served:
        assert "another service" in run("serve", "--port=0", f"--home={served.home}", expect=1).stderr
        held_job(served, images)
        assert wait_for(lambda: served.pause() or served.job(1)["progress"])["total"] == 1
        served.kill()
        for process in sorted(served.processes(), key=lambda process: process.create_time()):
            process.kill()
        served.start()
        wait_for(lambda: len(images.requests) == 2)
        served.client.post("/api/jobs/1/cancel").raise_for_status()
        job = served.ended(1)
        assert (job["state"], job["interruptions"], served.processes()) == ("cancelled", 1, [])
    with pytest.raises(pairloom.PairloomError, match="no version"):
        pairloom.open_dataset(served.root / "dataset")


@pytest.mark.slow
def test_training_is_saved_when_the_service_ends_and_when_it_is_cancelled(tmp_path, embedded):
    with Served(tmp_path) as served:
        shutil.copytree(embedded.url, served.root / "dataset")
        settings = {"steps": 10**6, "checkpoint_every": 10**6, "batch_size": 8, "selection.policy": "uniform"}
        served.submit({"kind": "train", "dataset": "dataset", "run": "run", "settings": settings})
        wait_for((served.root / "run/ray/listening").exists)
        served.process.terminate()
        served.process.wait(120)
        training = pairloom.open_run(served.root / "run")
        assert (first := training.step) > 0 and served.processes()
        served.kill()
        served.start()
        served.client.post("/api/jobs/1/cancel").raise_for_status()
        assert served.ended(1)["state"] == "cancelled"
        assert first < training.step == len(training.metrics())
        assert f"goes on from step {training.step:,}" in served.client.get("/api/jobs/1/log").json()["text"]

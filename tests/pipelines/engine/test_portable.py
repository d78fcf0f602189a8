"""Beam's portable job API, which Flink and Spark use too, through the job service that comes with Beam."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
from PIL import ImageOps

import pairloom
from benchmarks.drawn_photos import drawn_photo
from pairloom.curation.dataset.verify import problems
from tests import commands
from tests.curation.fetching.web import Site
from tests.drawing import encoded, picture, rows, write_table
from tests.object_store import answers, free_ports
from tests.upkeep import files_of, in_this_process  # noqa: F401

# Beam's servers would listen on every interface.
ON_LOOPBACK = """
import grpc._server, sys, threading
bind = grpc._server._Server.add_insecure_port
grpc._server._Server.add_insecure_port = lambda server, at: bind(server, "127.0.0.1:" + at.rpartition(":")[2])
"""
SERVICE = """
from apache_beam.runners.portability.local_job_service import LocalJobServicer
service = LocalJobServicer(sys.argv[2])
service.start_grpc_server(int(sys.argv[1]))
threading.Event().wait()
"""
WORKERS = """
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer
pool = BeamFnExternalWorkerPoolServicer.start(port=int(sys.argv[1]), use_process=sys.argv[2] == "1")
threading.Event().wait()
"""
# A new worker process for each pipeline, as on a cluster, takes much longer than one process for all of them.
FRESH_WORKERS = os.environ.get("PAIRLOOM_TEST_FRESH_WORKERS", "0")


@contextmanager
def job_service(folder, environment):
    """The service and a worker, each in its own process. Gives the options that lead to them."""
    jobs, workers = free_ports(2)
    with ExitStack() as stack:
        log = stack.enter_context((folder / "beam.log").open("w"))
        for script, *arguments in [(SERVICE, jobs, folder), (WORKERS, workers, FRESH_WORKERS)]:
            command = [sys.executable, "-P", "-c", ON_LOOPBACK + script, *map(str, arguments)]
            process = stack.enter_context(subprocess.Popen(command, env=os.environ | environment, stderr=log))
            stack.callback(process.kill)
        commands.wait_for(lambda: answers(jobs) and answers(workers), 60)
        yield [
            f"--job_endpoint=127.0.0.1:{jobs}",
            "--environment_type=EXTERNAL",
            f"--environment_config=127.0.0.1:{workers}",
        ]


@pytest.mark.parametrize("embeds", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_portable_job_api_gives_the_local_version(tmp_path, request, embeds):
    photo = drawn_photo(0)
    copies = [{"image": encoded(image), "text": "A harbour"} for image in (photo, ImageOps.mirror(photo), picture(0))]
    with Site() as site:
        listed = "url,text\n" + "".join(f"{url},A wall of coloured noise\n" for url in site.urls(6))
        site.routes["/list.csv?token=hunter2"] = listed.encode()
        sources = [write_table(tmp_path / "a.parquet", rows([*range(12), 0, 1]))]
        sources += [write_table(tmp_path / "b.parquet", copies), f"{site.url}/list.csv?token=hunter2"]
        site.routes["/list.csv"] = lambda request: request.send_error(403)
        settings = {"fetch.allow_private": True}
        if embeds:
            settings |= {"embed.enabled": True, "embed.model": request.getfixturevalue("reference")}
        with job_service(tmp_path, {"PAIRLOOM_SOURCE_URLS": sources[-1]}) as options:
            local = pairloom.curate(sources, tmp_path / "local", settings=settings, workers=1)
            remote = pairloom.curate(
                sources, tmp_path / "remote", settings=settings, runner="PortableRunner", beam_options=options
            )
    assert remote.ledger() == local.ledger() and remote.manifest.parts == local.manifest.parts
    assert set(remote.report()["reasons"]) >= {"exact_duplicate", "near_duplicate"} and problems(remote) == []
    assert len(remote.embeddings()) == 19 * embeds
    assert len(remote) == 19 and not any(b"hunter2" in content for content in files_of(tmp_path).values())

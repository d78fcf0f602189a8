"""Three hosts with Dask and S3, of which one is lost while it embeds, give what one machine gives.

pytest tests/end_to_end/hosts
"""

import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from PIL import ImageOps

import pairloom
from benchmarks.drawn_photos import drawn_photo
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.verify import problems
from tests import commands
from tests.curation.fetching.web import Site
from tests.detectors import save_detector
from tests.drawing import encoded, rows, write_table
from tests.end_to_end.hosts.network import HUB, PRIVATE, address_of, can_make_hosts, host, make_hub
from tests.object_store import s3_server
from tests.traces import COPIES, row, traces
from tests.upkeep import staged_images

DASK = str(Path(sys.executable).with_name("dask"))
SCHEDULER = f"tcp://{HUB}:8786"
NO_DASHBOARD = ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
PATIENCE_SECONDS = 2400


@pytest.mark.slow
@pytest.mark.timeout(PATIENCE_SECONDS)
def test_three_hosts_give_the_local_version_though_one_is_lost(tmp_path, reference):
    for module in ("distributed", "s3fs"):
        pytest.importorskip(module)
    if not (can_make_hosts() and shutil.which("weed")):
        pytest.skip("it needs SeaweedFS, and a user who may make network namespaces")
    arguments = [tmp_path, reference, save_detector(tmp_path / "detector")]
    command = [*PRIVATE, sys.executable, "-m", "tests.end_to_end.hosts.test_hosts", *map(str, arguments)]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[3])


@contextmanager
def three_hosts(folder):
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        # Dask's own five minutes, before it gives up a silent worker, would only make the test longer.
        patch.setenv("DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL", "45s")
        log = stack.enter_context((folder / "scheduler.log").open("w"))
        scheduler = subprocess.Popen([DASK, "scheduler", f"--host={HUB}", *NO_DASHBOARD], stderr=log)
        stack.callback(scheduler.kill)
        worker, hosts = [DASK, "worker", SCHEDULER, "--nthreads=1", "--no-nanny", *NO_DASHBOARD], []
        for number in range(3):
            command = [*worker, f"--host={address_of(number)}"]
            hosts.append(stack.enter_context(host(number, command, folder / f"host-{number}")))
        commands.wait_for(lambda: all("Registered" in log.read_text() for log in folder.glob("host-*/log")))
        yield hosts


def write_sources(store, site, folder):
    photo = drawn_photo(1)
    tables = {
        "rows": rows([*range(70), *range(5)]),
        "copies": [{"image": encoded(image), "text": "A harbour"} for image in (photo, ImageOps.mirror(photo))],
        "removed": [row(*copy) for copy in COPIES.items()],
        "urls": [{"url": url, "text": "A wall of coloured noise"} for url in site.urls(70)],
    }
    for name, table in tables.items():
        store.write(f"in/{name}.parquet", write_table(folder / name, table).read_bytes())


def assert_same(remote, local):
    remote, local = map(pairloom.open_dataset, (remote, local))
    assert remote.ledger() == local.ledger() and problems(remote) == []
    assert remote.manifest.parts == local.manifest.parts
    assert staged_images(remote.url) == staged_images(local.url)


def in_the_private_network(folder, reference, detector):
    make_hub()
    (folder / "s3").mkdir()
    with s3_server(folder / "s3", HUB) as bucket, Site(host=HUB) as site, three_hosts(folder) as hosts:
        write_sources(Store(bucket), site, folder)
        local, remote, on_dask = folder / "local", f"{bucket}/dataset", ["--runner=dask", f"--scheduler={SCHEDULER}"]
        settings = {"fetch.allow_private": True, "embed.model": reference, "filter.top_share": 0.9}
        settings |= {"regions.model": detector, "regions.min_score": 0.01, "publish.shard_samples": 40}
        curate = ["curate", f"{bucket}/in/*.parquet", "--embed", "--regions"]
        curate += [f"--set={name}={value}" for name, value in settings.items()]
        commands.run(*curate, "--out", local, "--workers=1")

        job, store = commands.start(*curate, "--out", remote, *on_dask), Store(remote)
        commands.wait_for(lambda: store.names("staging/embeddings") or job.poll() is not None, PATIENCE_SECONDS)
        hosts[0].lose()
        assert not store.names("versions")
        _, printed = job.communicate()
        assert job.returncode == 0, printed
        assert sum(at.is_up for at in hosts) == 2
        assert_same(remote, local)
        dataset = pairloom.open_dataset(remote)
        assert set(dataset.report()["reasons"]) >= {"exact_duplicate", "near_duplicate", "low_score"}
        assert len(dataset.embeddings()) == len(dataset) and dataset.regions() and traces(remote)

        for command, *arguments in (["takedown", "original"], ["compact", "--shard-samples=100"]):
            commands.run(command, local, *arguments, "--workers=1")
            commands.run(command, remote, *arguments, *on_dask)
            assert_same(remote, local)
        assert traces(remote) == set()


if __name__ == "__main__":
    in_the_private_network(Path(sys.argv[1]), *sys.argv[2:])

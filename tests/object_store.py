"""A real S3 server on loopback: SeaweedFS, if its program `weed` is installed."""

import json
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from tests.commands import wait_for

KEY, SECRET = "AKIATESTONLY", "not/a+real-secret"
BUCKET = "s3://pairs"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def answers(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return not probe.connect_ex((host, port))


@contextmanager
def s3_server(folder, host="127.0.0.1"):
    """Puts its address and credentials into the environment, where jobs and their workers find them."""
    s3fs = pytest.importorskip("s3fs")
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed")
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    options = dict(zip(names, free_ports(len(names)), strict=True)) | {
        "ip": host,
        "ip.bind": host,
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 32,
        "volume.minFreeSpace": "0",
        "s3.port.iceberg": 0,
        "s3.config": "s3.json",
        "s3.localSocket": "s3.sock",
        "filer.localSocket": "filer.sock",
    }
    command = ["weed", "server", "-s3", "-dir=.", *(f"-{name}={value}" for name, value in options.items())]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("AWS_ENDPOINT_URL", f"http://{host}:{options['s3.port']}")
        patch.setenv("AWS_ACCESS_KEY_ID", KEY)
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "*")
        try:
            wait_for(lambda: server.poll() is not None or answers(options["s3.port"], host), 60)
            assert server.poll() is None, (folder / "log").read_text()
            s3fs.S3FileSystem().mkdir(BUCKET)
            yield BUCKET
        finally:
            server.kill()
            s3fs.S3FileSystem.clear_instance_cache()

"""Watches every socket call of `curate` and `train`, and of all that they start."""

import ipaddress
import os
import re
import shutil
import subprocess
import sys

import pytest

import pairloom
from pairloom.curation.models.locating import DEFAULT_REFERENCE, model_folder
from tests.commands import PAIRLOOM
from tests.drawing import rows, write_table

pytestmark = pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")

_ADDRESS = re.compile(r'sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"')


def traced(log, *command, cwd=None):
    calls = "trace=bind,listen,connect,sendto,sendmsg,sendmmsg"
    environment = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-s", "0", "-e", calls, "-e", "signal=none", "-A", "-o", log]
    done = subprocess.run([*strace, *map(str, command)], capture_output=True, text=True, env=environment, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done


def beyond_loopback(log):
    def is_local(port, host):
        address = ipaddress.ip_address(host)
        # A name server on loopback passes the question on.
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback and port != "53"

    lines = log.read_text().splitlines()
    return [line for line in lines if not all(is_local(*found) for found in _ADDRESS.findall(line))]


def test_the_watch_notices_a_socket_on_every_interface(tmp_path):
    traced(tmp_path / "log", sys.executable, "-c", "import socket; socket.socket().bind(('', 0))")
    assert len(beyond_loopback(tmp_path / "log")) == 1


def test_curate_and_train_stay_on_loopback_in_a_folder_with_its_own_packages(tmp_path):
    model_folder(DEFAULT_REFERENCE)
    for name in ("curation", "pipelines", "trainer"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise SystemExit('the wrong package was imported')")
    write_table(tmp_path / "pairs.parquet", rows(range(12)))
    log = tmp_path / "log"
    traced(log, PAIRLOOM, "curate", "pairs.parquet", "--out", "dataset", cwd=tmp_path)
    # No server and no connection, so there is also none to time out while a stage is quiet.
    assert not re.search(r"listen\(|connect\(.*AF_INET", log.read_text())
    settings = ["--set", "steps=3", "--set", "workers=2"]
    done = traced(log, PAIRLOOM, "train", "dataset", "--out", "run", *settings, cwd=tmp_path)

    assert "computing them first" in done.stderr and "so batch_size is 4" in done.stderr
    run = pairloom.open_run(tmp_path / "run")
    assert (run.record.dataset_version, len(run.selections())) == (2, 12)
    assert "127.0.0.1" in log.read_text()
    assert beyond_loopback(log) == []

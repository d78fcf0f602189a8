import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from pairloom.service.jobs.folder import JobFolder, Outcome
from pairloom.service.state.home import try_lock
from tests.commands import wait_for
from tests.pairloom.service.serving import Inside

NOBODY = 65534


@pytest.fixture(scope="session")
def postgres_server():
    """On a socket in a folder of its own. PostgreSQL refuses to run as root."""
    psycopg = pytest.importorskip("psycopg")
    if not shutil.which("initdb"):
        pytest.skip("needs PostgreSQL's programs on PATH")
    as_user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(prefix="pg-", dir="/tmp") as folder:
        if as_user:
            os.chown(folder, NOBODY, NOBODY)
        data, options = Path(folder, "data"), {"cwd": folder, "stdout": subprocess.DEVNULL, **as_user}
        subprocess.run(
            ["initdb", "-U", "tests", "-A", "trust", "-E", "UTF8", "--no-locale", "-N", data], check=True, **options
        )
        server = subprocess.Popen(["postgres", "-D", data, "-k", folder, "-h", "", "-F"], **options)
        try:
            wait_for(lambda: subprocess.run(["pg_isready", "-q", "-h", folder, "-U", "tests"]).returncode == 0, 60)
            with psycopg.connect(host=folder, user="tests", dbname="postgres", autocommit=True) as connection:
                yield connection
        finally:
            server.send_signal(signal.SIGQUIT)
            server.wait()


@pytest.fixture
def postgres(postgres_server):
    name = f"d{uuid.uuid4().hex}"
    postgres_server.execute(f"CREATE DATABASE {name}")
    return f"postgresql://tests@/{name}?host={postgres_server.info.host}"


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    return request.getfixturevalue("postgres") if request.param == "postgres" else f"sqlite:///{tmp_path}/state.db"


@pytest.fixture
def inside(tmp_path):
    service = Inside(tmp_path)
    yield service
    service.end_jobs()


@pytest.fixture
def end(monkeypatch):
    """Jobs only hold their locks, until `end(number, exit_code)`. Without a code, they die and leave no outcome."""
    held = {}

    def launch(folder):
        held[int(folder.path.name.partition("-")[0])] = folder, try_lock(folder.path / "lock")

    def end(number, exit_code=None):
        folder, lock = held.pop(number)
        if exit_code is not None:
            folder.record(Outcome(exit_code=exit_code, message="it broke" if exit_code else None))
        lock.close()

    monkeypatch.setattr(JobFolder, "launch", launch)
    yield end
    for number in list(held):
        end(number)

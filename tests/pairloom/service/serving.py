"""A service in its own process, as an operator starts it, and one inside the test, whose clock ticks by hand."""

import re
import subprocess
import time

import httpx
import psutil
from fastapi.testclient import TestClient

from pairloom.service.policy import Policy
from pairloom.service.service import Service
from pairloom.service.state.database import Database
from pairloom.service.state.home import HomeFolder
from pairloom.service.web.app import make_app
from tests.commands import PAIRLOOM, is_gone, wait_for

QUICK = {"dedup.near": False}


class Calls:
    def submit(self, *steps, expect=201, **fields):
        response = self.client.post("/api/jobs", json={"steps": steps, **fields})
        assert response.status_code == expect, response.text
        return [job["id"] for job in response.json()] if expect == 201 else response.json()["detail"]

    def job(self, number):
        return self.client.get(f"/api/jobs/{number}").json()

    def ended(self, number):
        return wait_for(lambda: self.pause() or ((job := self.job(number))["finished"] and job))

    def bearer(self, role):
        token = self.client.post("/api/tokens", json={"name": f"a {role}", "role": role}).json()["token"]
        return {"Authorization": f"Bearer {token}"}

    def processes(self):
        """Of the running jobs, found by the folders that they were given."""
        mine = [
            one for one in psutil.process_iter(["cmdline"]) if str(self.jobs) in " ".join(one.info["cmdline"] or [])
        ]
        return [one for one in mine if not is_gone(one)]

    def end_jobs(self):
        for folder in self.jobs.glob("*"):
            (folder / "cancel").touch()


class Served(Calls):
    def __init__(self, folder, *options):
        self.home, self.root, self._options = folder / "home", folder / "root", options
        self.jobs, self.log = self.home / "jobs", folder / "service.log"
        self.root.mkdir(exist_ok=True)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        self.end_jobs()

    def start(self):
        command = [PAIRLOOM, "serve", "--port=0", f"--home={self.home}", f"--root={self.root}", *self._options]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        started = re.search(r"http://\S+", self.process.stdout.readline())
        assert started, self.log.read_text()
        self.url, self.token = started[0], (self.home / "token").read_text().strip()
        headers = {"Authorization": f"Bearer {self.token}"}
        self.client = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)
        return self

    def kill(self):
        self.client.close()
        self.process.kill()
        self.process.communicate()

    def pause(self):
        time.sleep(0.1)


class Inside(Calls):
    def __init__(self, folder, database=None, root="root", **policy):
        self.root = folder / root
        self.root.mkdir(exist_ok=True)
        home = HomeFolder(folder / "home")
        self.jobs = home.jobs
        self.service = Service(home, Database(home, database), Policy(roots=[str(self.root)], **policy))
        self.token = home.token_file.read_text().strip()
        self.app = make_app(self.service)
        self.client = TestClient(self.app, headers={"Authorization": f"Bearer {self.token}"})

    def tick(self):
        self.service.dispatcher.tick()

    def pause(self):
        time.sleep(0.1)
        self.tick()


def curating(dataset="dataset", *sources, **settings):
    return {"kind": "curate", "dataset": dataset, "sources": sources, "settings": QUICK | settings, "workers": 1}

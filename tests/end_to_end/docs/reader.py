"""Follows a page's examples as its reader would, in a folder of small inputs."""

import contextlib
import re
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import httpx
import numpy as np

import pairloom
from pairloom.cli.main import main
from tests.commands import PAIRLOOM, wait_for
from tests.drawing import picture

STEPS = 4
_ADDRESS = "http://127.0.0.1:8470"
_ADDED = {
    "curate": ["--set=fetch.allow_private=true", "--workers=1"],
    "train": [f"--set=steps={STEPS}"],
    "ablate": [f"--set=steps={STEPS}", "--seeds=2", "--policy=static"],
}
# Where an example reads one of these before any has written it, it gets a copy of a finished one.
_GRANTED = {
    **dict.fromkeys(["dataset", "my-data"], "dataset"),
    **dict.fromkeys(["run", "run-a", "run-b", "my-run", "clean-run", "runs/older"], "run"),
}


class Reader(contextlib.ExitStack):
    """It works in the current folder. Commands run in this process, but for the service and its jobs."""

    def __init__(self, inputs, finished):
        super().__init__()
        self._inputs, self._finished = inputs, finished
        self._names = {"pairloom": pairloom, "rgb_array": np.asarray(picture(0))}
        self._variables, self._url = [], None
        shutil.copytree(inputs / "data", "data")

    def python(self, block):
        if file := re.match(r"# (\w+\.py)\n", block):
            Path(file[1]).write_text(block)
            return
        outputs = re.findall(r'(?:curate|train)\(.*?, "(.+?)"', block)
        for name in set(re.findall(r'"(.+?)"', block)) - set(outputs):
            self._provide(name)
        exec(re.sub(r'"steps": \d+', f'"steps": {STEPS}', block), self._names)

    def sh(self, line):
        line = re.sub(r"(?<=[ '])/data\b", f"{Path.cwd()}/data", line).replace("device=cuda", "device=cpu")
        if line.startswith("pairloom serve"):
            self._serve(shlex.split(line, comments=True)[1:])
        elif line.startswith("pairloom "):
            self._command(shlex.split(line, comments=True)[1:])
        elif line.startswith("curl "):
            self._curl(line)
        elif re.match(r"\w+=\$\(", line):
            self._variables.append(line)

    def _command(self, words):
        out = words[words.index("--out") + 1] if "--out" in words else None
        if words[0] == "train":
            # A page shows alternatives under one name.
            shutil.rmtree(out, ignore_errors=True)
        for word in set(words) - {out}:
            self._provide(word.rpartition("=")[2].removeprefix("@"))
        assert main([*words, *_ADDED.get(words[0], [])]) == 0, shlex.join(words)

    def _provide(self, name):
        if name in _GRANTED:
            if not Path(name).exists():
                shutil.copytree(self._finished / _GRANTED[name], name)
        elif first := re.match(r"\w[^/]*", name):
            for path in self._inputs.glob(first[0]):
                if not Path(path.name).exists():
                    Path(path.name).symlink_to(path)

    def _serve(self, words):
        server = self.enter_context(subprocess.Popen([PAIRLOOM, *words, "--port=0"], stdout=subprocess.PIPE, text=True))
        self.callback(server.terminate)
        self._url = re.search(r"http://\S+", server.stdout.readline())[0]
        token = (Path.home() / ".pairloom/token").read_text().strip()
        headers = {"Authorization": f"Bearer {token}"}
        self._client = self.enter_context(
            httpx.Client(base_url=self._url, headers=headers, timeout=60, trust_env=False)
        )
        self._client.get("/datasets").raise_for_status()

    def _curl(self, line):
        line = line.replace(_ADDRESS, self._url).replace('"tiny"', f'"tiny", "settings": {{"steps": {STEPS}}}')
        script = "\n".join([*self._variables, f"{line} --silent --noproxy '*' --fail-with-body"])
        subprocess.run(["sh", "-ec", script], check=True)
        wait_for(lambda: time.sleep(0.2) or all(job["finished"] for job in self._client.get("/api/jobs").json()), 400)
        jobs, runs = (self._client.get(f"/api/{kind}").json() for kind in ("jobs", "runs"))
        assert [job["message"] for job in jobs if job["state"] != "succeeded"] == []
        assert [run["location"] for run in runs] == [job["target"] for job in jobs if job["kind"] == "train"]

"""Commands in processes of their own, forked from one that has imported everything. Their workers start as usual."""

import json
import math
import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path

import pairloom
from pairloom.cli.main import main

TRIPWIRE = Path(__file__).with_name("tripwire")
HEAVY = ["pairloom.api.curate", "pairloom.api.takedown", "pairloom.pipelines.engine.runners", "tests.trainer.small"]
HEAVY += ["pairloom.trainer.loop.local", "torch._dynamo"]
PATIENCE_SECONDS = 400


class Command:
    """Starts at once. `plan` is for the tripwire, which by default only counts what is done under `folder`."""

    def __init__(self, arguments, folder, notes, **plan):
        notes = Path(tempfile.mkdtemp(dir=notes))
        self._output, self._log, self._struck = notes / "output", notes / "log", notes / "struck"
        self._output.touch()
        plan = {"fault": "nothing", "moment": math.inf, "watched": str(folder)} | plan
        plan |= {"log": str(self._log), "struck": str(self._struck)}
        arguments = [str(argument).replace("FOLDER", str(folder)) for argument in arguments]
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(HEAVY)
        self.process = context.Process(target=_run, args=(arguments, dict(os.environ), plan, self._output))
        self.process.start()

    def wait(self):
        self.process.join(PATIENCE_SECONDS)
        if self.process.is_alive():
            self.process.kill()
            raise AssertionError(f"it hangs:\n{self.output}")
        assert "Traceback" not in self.output and "pairloom: unexpected" not in self.output, self.output
        return self

    def succeed(self):
        assert self.wait().status == 0, self.output
        return self

    @property
    def status(self):
        return self.process.exitcode

    @property
    def output(self):
        return self._output.read_text()

    @property
    def was_struck(self):
        return self._struck.exists()

    @property
    def operations(self):
        """A `d` for each of the driver's, and a `w` for each of a worker's. Capitals for those that retire packs."""
        return self._log.read_text()


def _run(arguments, environment, plan, output):
    log = os.open(output, os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1), os.dup2(log, 2)
    os.environ.clear()
    os.environ |= environment | {"TRIPWIRE": json.dumps(plan | {"driver": os.getpid()})}
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(TRIPWIRE), environment.get("PYTHONPATH")]))
    runpy.run_path(str(TRIPWIRE / "sitecustomize.py"))
    sys.exit(_train(*arguments[1:]) if arguments[0] == "train" else main(arguments))


def _train(dataset, out):
    """The command's own loop and scorers, without the half minute that Ray would add."""
    import torch

    from pairloom.trainer.loop.local import train_locally
    from tests.trainer.small import small

    torch.set_num_threads(1)
    try:
        train_locally(pairloom.open_dataset(dataset), out, small(steps=12, batch_size=8, checkpoint_every=3))
    except (pairloom.PairloomError, OSError) as error:
        return str(error)

"""The installed command, as a user runs it."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

PAIRLOOM = str(Path(sys.executable).with_name("pairloom"))


def run(*arguments, cwd=None, expect=0):
    done = subprocess.run([PAIRLOOM, *map(str, arguments)], capture_output=True, text=True, cwd=cwd)
    assert done.returncode == expect, done.stderr
    assert "Traceback" not in done.stderr
    return done


def start(*arguments):
    def as_in_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return psutil.Popen([PAIRLOOM, *map(str, arguments)], preexec_fn=as_in_a_terminal, **pipes)


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return result


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill_and_expect_no_orphans(process):
    children = process.children(recursive=True)
    assert process.poll() is None, "it finished before it could be killed"
    process.kill()
    process.communicate()
    wait_for(lambda: all(map(is_gone, children)), 60)

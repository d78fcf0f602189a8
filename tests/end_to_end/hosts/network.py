"""Hosts that are network namespaces on one bridge. The bridge is in a namespace of its own, with no route out."""

import os
import shutil
import subprocess
from contextlib import contextmanager

HUB = "10.77.0.1"
# When the first process of a PID namespace ends, so do all others in it.
_APART = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
PRIVATE = [*_APART, "--map-root-user"]


def can_make_hosts():
    script = "ip link add hub type bridge && ip link add cable0 type veth peer name eth0"
    found = all(map(shutil.which, ("unshare", "ip")))
    return found and not subprocess.run([*PRIVATE, "sh", "-c", script], capture_output=True).returncode


def ip(*commands):
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)


def make_hub():
    assert not subprocess.check_output(["ip", "route"]), "this is not a private namespace"
    ip("link set lo up", "link add hub type bridge", f"address add {HUB}/24 dev hub", "link set hub up")


class Host:
    def __init__(self, number, process):
        self._cable, self._process = f"cable{number}", process

    def lose(self):
        """The cable goes first, so that nobody is told that its connections have closed."""
        ip(f"link set {self._cable} down")
        self._process.kill()

    @property
    def is_up(self):
        return self._process.poll() is None


def address_of(number):
    return f"10.77.0.{10 + number}"


@contextmanager
def host(number, command, folder):
    """Runs the command on a new host, which has `folder` for its temporary files and its log."""
    folder.mkdir()
    script = f"echo && read _ && ip link set lo up && ip address add {address_of(number)}/24 dev eth0"
    script += ' && ip link set eth0 up && exec "$@" >&2'
    environment = os.environ | {"TMPDIR": str(folder), "PYTHONHASHSEED": str(number)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            [*_APART, "sh", "-c", script, "sh", *command], env=environment, stderr=log, **pipes
        ) as process,
    ):
        try:
            process.stdout.readline()
            cable = f"cable{number}"
            ip(f"link add {cable} type veth peer name eth0 netns {process.pid}", f"link set {cable} master hub up")
            os.write(process.stdin.fileno(), b"\n")
            yield Host(number, process)
        finally:
            process.kill()

"""Counts the file operations of a command and its workers, and sets off a fault just before the chosen one.

Python imports this at start-up in every process that has its folder on the path, so the product needs no hook.
"""

import json
import os
import signal
import sys
import time
from contextlib import suppress

# Which argument of each audit event is the file.
FILE_ARGUMENT = {"open": 0, "os.remove": 0, "os.rename": 1, "os.link": 1}
RETIRING = ("/packs/", "/retiring/", "/forwarding/", "/remainders/", "/shards/")


def kill_self(_):
    os.kill(os.getpid(), signal.SIGKILL)


def kill_driver(plan):
    os.kill(plan["driver"], signal.SIGKILL)


def fill_disk(plan):
    with suppress(OSError), open(plan["ballast"], "wb", buffering=0) as ballast:
        while True:
            ballast.write(bytes(1 << 20))


def cut(plan):
    os.truncate(plan["watched"], plan["length"])


def pause(plan):
    while not os.path.exists(plan["until"]):
        time.sleep(0.01)


def nothing(_):
    pass


def arm(plan):
    role = b"d" if os.getpid() == plan["driver"] else b"w"
    log = os.open(plan["log"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def hook(event, arguments):
        path = str(arguments[FILE_ARGUMENT[event]]) if event in FILE_ARGUMENT else ""
        # How often progress is noted depends on the clock, and so does the number of temporary files.
        if not path.startswith(plan["watched"]) or "/progress/" in path or "/.incomplete/" in path:
            return
        is_retiring = event != "open" and any(folder in path for folder in RETIRING)
        if plan.get("only_retiring") and not is_retiring:
            return
        os.write(log, role.upper() if is_retiring else role)
        if os.lseek(log, 0, os.SEEK_CUR) >= plan["moment"]:
            try:
                os.mkdir(plan["struck"])
            except FileExistsError:
                return
            globals()[plan["fault"]](plan)

    if role == b"w" or plan["fault"] != "kill_self":
        sys.addaudithook(hook)


if "TRIPWIRE" in os.environ:
    arm(json.loads(os.environ["TRIPWIRE"]))

"""Child processes that never outlive their parent, however it ends."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def start_module(
    module: str, arguments: Sequence[str], environment: Mapping[str, str], **options: Any
) -> subprocess.Popen:
    # -P keeps the working folder, which is the user's, from shadowing any library.
    command = [sys.executable, "-P", "-m", module, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | dict(environment), **options)


def exit_with_parent(clean_up: Callable[[], None] = lambda: None) -> None:
    """The parent never writes to the child's standard input, so a read ends only when the parent closes it or dies."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        try:
            clean_up()
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()

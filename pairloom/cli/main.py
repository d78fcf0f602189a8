"""Runs a command, and turns its failure into one line and an exit status."""

import atexit
import gc
import os
import signal
import sys
import traceback
from collections.abc import Sequence

from pairloom.cli.arguments import parser
from pairloom.curation.core.credentials import masked
from pairloom.curation.core.errors import PairloomError, Stopped, UsageError


def main(argv: Sequence[str] | None = None) -> int:
    # Python would search the libraries' million objects for garbage as it exits, which takes half a second.
    atexit.register(gc.freeze)
    arguments = parser().parse_args((sys.argv[1:] if argv is None else argv) or ["--help"])
    try:
        arguments.command(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt as interrupt:
        stopped = interrupt if isinstance(interrupt, Stopped) else Stopped("here", signal.SIGINT)
        print(f"\npairloom: {stopped}", file=sys.stderr)
        return 128 + stopped.signal
    except BrokenPipeError:
        # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if os.environ.get("PAIRLOOM_DEBUG"):
            traceback.print_exc()
        print(f"pairloom: {masked(_one_line(error))}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _one_line(error: Exception) -> str:
    if isinstance(error, PairloomError | OSError):
        return " ".join(str(error).splitlines())
    last_line = (str(error).strip().splitlines() or [""])[-1]
    return f"unexpected {type(error).__name__}: {last_line} (set PAIRLOOM_DEBUG=1 for the traceback)"

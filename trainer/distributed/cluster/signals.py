"""Notes SIGINT and SIGTERM in place of ending the process, so that it can save its work first."""

import signal
import threading
import time
from typing import Any, Self

_DEFAULTS = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
# A wrapper such as `timeout` passes on a signal that the process has also got itself.
_ECHO_SECONDS = 1


class Signals:
    """It leaves alone a signal that the program handles or ignores."""

    def __init__(self) -> None:
        self.first: int | None = None
        self.insists = False
        """Ctrl-C was pressed again."""
        is_main = threading.current_thread() is threading.main_thread()
        self._taken = [number for number in _DEFAULTS if is_main and signal.getsignal(number) == _DEFAULTS[number]]

    def __enter__(self) -> Self:
        for number in self._taken:
            signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number in self._taken:
            signal.signal(number, _DEFAULTS[number])  # type: ignore[arg-type]

    def _note(self, number: int, _: Any) -> None:
        if self.first is None:
            self.first, self._since = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._since > _ECHO_SECONDS:
            self.insists = True

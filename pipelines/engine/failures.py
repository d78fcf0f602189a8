"""Carries a worker's message to the user. Runners wrap and retype errors, but keep their text."""

import re

from pairloom.curation.core import credentials
from pairloom.curation.core.errors import PairloomError

MARK = "pairloom-failure:{}:"
"""Around the message's bytes in hexadecimal."""


def marked(error: Exception) -> RuntimeError:
    message = credentials.masked(str(error))
    return RuntimeError(MARK.format(message.encode(errors="backslashreplace").hex()))


def unmarked(error: Exception) -> PairloomError | None:
    match = re.search(MARK.format("([0-9a-f]*)"), str(error))
    return PairloomError(bytes.fromhex(match[1]).decode()) if match else None

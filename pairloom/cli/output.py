"""Standard output holds a command's result and nothing else."""

import json
import re
from typing import Any

# Captions and file names come from the web, and a terminal would obey escape codes in them.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def show(document: Any, text: str, as_json: bool = False) -> None:
    print(json.dumps(document, indent=2) if as_json else _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text))


def unreachable_runs(result: dict[str, Any]) -> list[str]:
    return [f"The run {run} was not reached: {why}" for run, why in result["unreachable_runs"].items()]

"""Metrics as a TensorBoard event file. It is made whole and then stored, since an object store cannot append."""

import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pairloom.trainer.runs.scores import set_name


def event_file(rows: Iterable[Mapping[str, Any]]) -> bytes:
    """Each row has a `step`; its other numbers become scalars.

    A score's tag ends in its set's name, so that no curve joins the scores of two sets.
    """
    # Imported here, so that reading a run does not wait for it.
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import RecordWriter

    with tempfile.TemporaryDirectory() as folder:
        writer = RecordWriter(path := f"{folder}/events")
        for row in rows:
            event = Event(wall_time=time.time(), step=row["step"])
            for name, value in row.items():
                if name != "step" and isinstance(value, int | float):
                    event.summary.value.add(tag=_tag(name, row), simple_value=value)
            writer.write(event.SerializeToString())
        writer.close()
        return Path(path).read_bytes()


def _tag(name: str, row: Mapping[str, Any]) -> str:
    part, _, rest = name.partition("_")
    identity = row.get(f"set_{rest.partition('_')[0]}") if part in ("eval", "chance", "size") else None
    return f"{name}/{set_name(identity).replace(' ', '_')}" if identity else name

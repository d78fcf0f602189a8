"""Metrics as a TensorBoard event file. It is made whole and then stored, since an object store cannot append."""

import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any


def event_file(rows: Iterable[Mapping[str, Any]]) -> bytes:
    """Each row has a `step`; its other numbers become scalars."""
    # Imported here, so that reading a run does not wait for it.
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import RecordWriter

    with tempfile.TemporaryDirectory() as folder:
        writer = RecordWriter(path := f"{folder}/events")
        for row in rows:
            event = Event(wall_time=time.time(), step=row["step"])
            for name, value in row.items():
                if name != "step" and isinstance(value, int | float):
                    event.summary.value.add(tag=name, simple_value=value)
            writer.write(event.SerializeToString())
        writer.close()
        return Path(path).read_bytes()

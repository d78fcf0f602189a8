"""Which versions of a dataset its runs need. A version stays until its run finishes or the user forgets the run."""

from collections.abc import Sequence
from contextlib import suppress

from pairloom.curation.core.errors import UsageError
from pairloom.curation.core.roots import canonical
from pairloom.curation.core.store import Store
from pairloom.trainer.runs.notes import write_note
from pairloom.trainer.runs.run import Trace


def pinned_versions(trace: Trace, existing: Sequence[int]) -> list[int]:
    """A run of which only the location is known might need any version."""
    note = trace.run.note(trace.note.version) if trace.run else trace.note
    return [] if note.finished else [version for version in existing if note.version in (None, version)]


def named_traces(traces: Sequence[Trace], locations: Sequence[str]) -> list[Trace]:
    """Where a folder was used again, its name stands for the runs that are gone, and not for the one that is there."""
    named: dict[str, Trace] = {}
    for location in locations:
        there = [trace for trace in traces if canonical(trace.note.run) == canonical(location)]
        if not there:
            known = ", ".join(sorted({trace.note.run for trace in traces})) or "none"
            raise UsageError(f"--forget-run {location}: the dataset knows of no run there; it knows of {known}")
        named |= {trace.name: trace for trace in [trace for trace in there if not trace.run] or there}
    return list(named.values())


def refresh_notes(dataset: Store, traces: Sequence[Trace]) -> None:
    """Writes down what the runs say now, for the day when they cannot be asked."""
    for trace in traces:
        if trace.run and (note := trace.run.note(trace.note.version)) != trace.note:
            # `gc` has to work on a full disk.
            with suppress(OSError):
                write_note(dataset, note)

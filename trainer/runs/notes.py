"""The note that a run leaves in its dataset's `runs/`, so that `gc` keeps its version and a takedown finds it."""

from pydantic import BaseModel

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.store import Store

FORMAT = 2
_FOLDER = "runs"


class RunNote(BaseModel, frozen=True):
    """Format 1 holds the run's location alone."""

    format: int = 1
    run: str
    id: str | None = None
    version: int | None = None
    finished: bool = False

    @property
    def name(self) -> str:
        """A new run in an old run's folder gets a note of its own, since the old one may only have been moved."""
        return f"{_FOLDER}/{digest(self.run, self.id) if self.id else digest(self.run)}.json"


def note_names(dataset: Store) -> list[str]:
    return [name for name in dataset.names(_FOLDER) if name.endswith(".json")]


def read_note(dataset: Store, name: str) -> RunNote:
    try:
        note = RunNote.model_validate(dataset.read_json(name))
    except ValueError:
        raise dataset.damaged(name, "a field is missing or of the wrong kind") from None
    if note.format > FORMAT:
        raise PairloomError(f"{dataset.url(name)} has format {note.format}; upgrade pairloom to open it")
    return note


def write_note(dataset: Store, note: RunNote) -> None:
    dataset.write_json(note.name, note.model_dump())

"""What the readers guessed about a source, and what they left unused."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Self

NotesJson = dict[str, dict[str, int]]


class Notes:
    """Counts by topic and name, such as "unused_files" and ".xml"."""

    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = {}

    @classmethod
    def summed(cls, stored: Iterable[Mapping[str, Mapping[str, int]]]) -> Self:
        total = cls()
        for notes in stored:
            for topic, counts in notes.items():
                for name, count in counts.items():
                    total.add(topic, name, count)
        return total

    def add(self, topic: str, name: str, count: int = 1) -> None:
        self._counts.setdefault(topic, Counter())[name] += count

    def as_json(self) -> NotesJson:
        return {topic: dict(sorted(counts.items())) for topic, counts in sorted(self._counts.items())}

    def lines(self) -> list[str]:
        """One sentence for each topic."""
        return [f"{topic}: {', '.join(counts)}" for topic, counts in self.as_json().items()]

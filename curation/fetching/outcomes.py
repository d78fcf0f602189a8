"""What became of each URL, stored chunk by chunk so that no later job asks for it again."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import PurePosixPath
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation import RULES_VERSION
from pairloom.curation.core.blobs import digest, parquet_bytes
from pairloom.curation.core.credentials import without_password
from pairloom.curation.core.errors import RowFailure
from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset import packs
from pairloom.curation.dataset.schemas import IMAGE_FACTS
from pairloom.curation.fetching.failures import DEFERRED, REFUSALS, TEMPORARY, Deferred, refusal_rules
from pairloom.curation.fetching.settings import FetchSettings
from pairloom.curation.images.settings import ImageSettings

if TYPE_CHECKING:
    from pairloom.curation.fetching.client import Client

# `rules` names the settings under which a refusal was made.
OUTCOMES = pa.schema([("url", pa.string()), ("final_url", pa.string()), *IMAGE_FACTS, ("rules", pa.string())])
_EXPIRED = frozenset(f"http_{status}" for status in range(400, 500)) - TEMPORARY


class Outcomes:
    def __init__(self, store: Store, fetch: FetchSettings, image: ImageSettings, stored_with: ImageSettings) -> None:
        self._store, self._image = store, image
        # Originals are not kept, so other image settings need other downloads.
        self.name = digest(RULES_VERSION, stored_with)
        self._folder, self._markers = f"{packs.DOWNLOADS}/{self.name}", f"{packs.UNINDEXED}/{self.name}"
        self._rules = refusal_rules(fetch)

    def unindexed(self, *, has_index: bool) -> list[str]:
        """The digests that name these files."""
        return [PurePosixPath(at).stem for at in self._store.names(self._markers if has_index else self._folder)]

    def marker(self, file: str) -> str:
        return f"{self._markers}/{file}.json"

    def read(self, file: str, columns: Sequence[str] = OUTCOMES.names) -> pa.Table:
        # A job may have been killed between a marker and its file.
        with suppress(FileNotFoundError):
            return self._store.read_table(self._path(file), columns)
        return OUTCOMES.empty_table().select(columns)

    def _path(self, file: str) -> str:
        return f"{self._folder}/{file}.parquet"

    def read_settled(self, file: str) -> pa.Table:
        """The outcomes in a file that asking again would not change, and whose images are still stored."""
        table = self.read(file)
        lost = [pack for pack in table["pack"].drop_null().unique().to_pylist() if not self._holds(pack)]
        return table.filter(
            ~pc.field("failure").isin([*TEMPORARY, DEFERRED, "blocked_host"])
            & (~pc.field("failure").isin(list(REFUSALS)) | (pc.field("rules") == self._rules))
            & ~pc.field("pack").isin(pa.array(lost, pa.string()))
        )

    def _holds(self, pack: str) -> bool:
        return packs.is_stored(self._store, pack)

    def fetch(
        self,
        chunks: Sequence[Sequence[str]],
        client: "Client",
        *,
        attempt: str,
        advance: Callable[[int], None],
        targets: Mapping[str, str] = {},
    ) -> Iterator[pa.Table]:
        """The outcomes of each chunk. A call that is repeated with the same `attempt` goes on where it stopped.

        A deferred URL has its target in `final_url`. That may hold a secret, so the stored outcomes lack it.
        """
        from pairloom.curation.fetching.downloader import download

        unfinished = []
        for urls in chunks:
            file = self._path(digest(attempt, urls[0]))
            if self._store.exists(file):
                yield self._store.read_table(file)
            else:
                unfinished.append((file, urls))
        open_chunks: dict[int, _Chunk] = {}
        with ExitStack() as stack:
            results = download([urls for _, urls in unfinished], client, targets)
            for result in stack.enter_context(closing(results)):
                if result.chunk not in open_chunks:
                    open_chunks[result.chunk] = _Chunk(self._image, stack.enter_context(tempfile.TemporaryFile()))
                chunk, outcome, target = open_chunks[result.chunk], result.outcome, targets.get(result.url)
                if isinstance(outcome, RowFailure):
                    # A signed target may have expired since the redirect was met.
                    failure = Deferred() if target and outcome.reason in _EXPIRED else outcome
                    chunk.rows[result.url] = packs.failure_facts(failure) | {"rules": self._rules}
                    chunk.targets[result.url] = failure.target if isinstance(failure, Deferred) else None
                else:
                    final_url = outcome.final_url or target
                    chunk.rows[result.url] = chunk.add(outcome.body) | {
                        "final_url": final_url and without_password(final_url)
                    }
                advance(1)
                if result.ends_chunk:
                    file, urls = unfinished[result.chunk]
                    table = open_chunks.pop(result.chunk).commit(self._store, urls)
                    self._store.write(self.marker(PurePosixPath(file).stem), b"")
                    self._store.write(file, parquet_bytes(table))
                    onward = pa.array(map(chunk.targets.get, urls), pa.string())
                    yield with_columns(table, final_url=pc.coalesce(onward, table["final_url"]))


class _Chunk:
    """Images wait in a temporary file and enter their pack in the planned order, whichever arrived first."""

    def __init__(self, settings: ImageSettings, spool: IO[bytes]) -> None:
        self._settings, self._spool = settings, spool
        self.rows: dict[str, dict[str, Any]] = {}
        self.targets: dict[str, str | None] = {}

    def add(self, original: bytes) -> dict[str, Any]:
        facts, jpeg = packs.stored_form(original, self._settings)
        spooled_at = self._spool.tell()
        self._spool.write(jpeg)
        return facts | {"spooled_at": spooled_at}

    def commit(self, store: Store, urls: Sequence[str]) -> pa.Table:
        rows: list[dict[str, Any]] = [self.rows[url] | {"url": url} for url in urls]
        with self._spool, packs.PackWriter(store) as pack:
            for row in rows:
                if "key" in row:
                    self._spool.seek(row["spooled_at"])
                    pack.add(row["key"], self._spool.read(row["length"]))
            return pack.commit(rows, OUTCOMES)


def best_first(outcomes: pa.Table) -> pa.Table:
    """Jobs that ran side by side, or under other settings, can leave a URL several outcomes. An image comes first."""
    return outcomes.sort_by([(name, "ascending") for name in ("pack", "key", "failure", "detail", "final_url")])

"""Many URLs at once. The network runs in a thread, so that slow work on the results never looks like a slow host."""

import asyncio
import queue
import resource
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import uvloop
from yarl import URL

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.fetching.client import Client, Download
from pairloom.curation.fetching.failures import TEMPORARY, Throttled
from pairloom.curation.fetching.hosts import MAX_WAIT_SECONDS, TIMEOUTS_UNTIL_DOWN, HostDown
from pairloom.curation.fetching.urls import host_of, host_or_nothing, web_url

MAX_OPEN_CHUNKS = 32
SCOUTED_CHUNKS = 16
# A TLS handshake costs as much as decoding a photo, so a host gets another connection only for this many waiting
# URLs, or when a request has been slow.
URLS_PER_CONNECTION = 8
SLOW_SECONDS = 0.5
MAX_THROTTLED_TRIES = 8
MAX_WAITING_BYTES = 16 << 20
WANTED_OPEN_FILES = 10_240


class Result(NamedTuple):
    chunk: int
    url: str
    outcome: Download | RowFailure
    ends_chunk: bool


@dataclass(slots=True)
class _Job:
    chunk: int
    text: str
    url: URL
    errors: int = 0
    pauses: int = 0
    paused_seconds: float = 0
    failure: RowFailure | None = None


def download(chunks: Sequence[Sequence[str]], client: Client, targets: Mapping[str, str] = {}) -> Generator[Result]:
    """One result for every URL, as they arrive. Earlier chunks go first, but a slow host holds up only its own URLs.

    A URL that is known to redirect to its entry in `targets` is followed from there.
    """
    _allow_open_files()
    loop = uvloop.new_event_loop()
    downloader = _Downloader(client)
    work = loop.create_task(downloader.run(chunks, targets))

    def run_loop() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(asyncio.wait([work]))
        downloader.results.put(None)

    thread = threading.Thread(target=run_loop, name="fetch", daemon=True)
    thread.start()
    try:
        while (result := downloader.results.get()) is not None:
            if downloader.take(result):
                with suppress(RuntimeError):  # The loop has finished.
                    loop.call_soon_threadsafe(downloader.room.set)
            yield result
        work.result()
    finally:
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(work.cancel)
        thread.join()


class _Downloader:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._tasks = asyncio.TaskGroup()
        self._connections = asyncio.Semaphore(client.settings.connections)
        self._open_chunks = asyncio.Semaphore(MAX_OPEN_CHUNKS)
        self._unfinished: dict[int, int] = {}
        self._queues: defaultdict[str, deque[_Job]] = defaultdict(deque)
        self._drainers: Counter[str] = Counter()
        # Each thread writes one of these, so they need no lock.
        self._bytes_put = self._bytes_taken = 0
        self.results: queue.SimpleQueue[Result | None] = queue.SimpleQueue()
        self.room = asyncio.Event()

    def take(self, result: Result) -> bool:
        """Called by the consumer. True if downloads may be waiting and should go on."""
        self._bytes_taken += _size(result.outcome)
        return self._bytes_put - self._bytes_taken <= MAX_WAITING_BYTES // 2 and not self.room.is_set()

    async def run(self, chunks: Sequence[Sequence[str]], targets: Mapping[str, str]) -> None:
        async with self._client, self._tasks:
            for chunk, text in _in_starting_order(chunks):
                if chunk not in self._unfinished:
                    await self._open_chunks.acquire()
                    self._unfinished[chunk] = len(chunks[chunk])
                try:
                    job = _Job(chunk, text, web_url(targets.get(text, text)))
                except RowFailure as failure:
                    self._finish(chunk, text, failure)
                else:
                    self._queues[host_of(job.url)].append(job)
                    await self._staff(host_of(job.url))

    async def _staff(self, host: str, urls_per_connection: int = URLS_PER_CONNECTION) -> None:
        drainers = self._drainers[host]
        if drainers < self._client.per_host and len(self._queues.get(host, ())) > drainers * urls_per_connection:
            self._drainers[host] += 1
            await self._connections.acquire()
            self._tasks.create_task(self._drain(host))

    def _send_help(self, host: str) -> None:
        with suppress(RuntimeError):  # The downloads are being cancelled.
            self._tasks.create_task(self._staff(host, 0))

    async def _drain(self, host: str) -> None:
        """Stays with one host while it has work, so that the connection is used again."""
        while jobs := self._queues.get(host):
            job = jobs.popleft()
            while self._bytes_put - self._bytes_taken > MAX_WAITING_BYTES:
                self.room.clear()
                # Checked again after clearing, or the consumer's last signal could be missed.
                if self._bytes_put - self._bytes_taken > MAX_WAITING_BYTES:
                    await self.room.wait()
            call_for_help = asyncio.get_running_loop().call_later(SLOW_SECONDS, self._send_help, host)
            try:
                await self._attempt(job)
            finally:
                call_for_help.cancel()
        self._connections.release()
        self._drainers[host] -= 1
        if not self._drainers[host]:
            del self._drainers[host], self._queues[host]

    async def _attempt(self, job: _Job) -> None:
        started = time.monotonic()
        outcome: Download | RowFailure
        try:
            outcome = await self._client.get(job.url)
        except RowFailure as failure:
            # The traceback would keep the response and its body alive.
            outcome = failure.with_traceback(None)
        except Exception as error:  # Whatever a server sends, one URL must not stop the job.
            outcome = RowFailure("connection_error", type(error).__name__)
        if isinstance(outcome, HostDown):
            outcome = job.failure or outcome
        elif isinstance(outcome, Download) or outcome.reason not in TEMPORARY:
            self._client.hosts[host_of(job.url)].answered(started)
        elif (delay := self._retry_delay(job, outcome, started)) is not None:
            job.failure = outcome
            self._tasks.create_task(self._retry(job, delay))
            return
        self._finish(job.chunk, job.text, outcome)

    def _retry_delay(self, job: _Job, failure: RowFailure, started: float) -> float | None:
        """Holds a temporary failure against its host. None if the URL is to be left for the next run."""
        host = self._client.hosts[host_of(job.url)]
        if isinstance(failure, Throttled):
            job.paused_seconds += self._client.hosts[failure.host].throttled(failure, job.pauses)
            job.pauses += 1
            if job.pauses < MAX_THROTTLED_TRIES and job.paused_seconds <= MAX_WAIT_SECONDS:
                return 0
        if isinstance(failure, Throttled) or failure.reason == "timeout":
            host.stalled(failure, started)
            return None
        if not job.errors:
            host.erred(failure)
        job.errors += 1
        return min(0.25 * 2**job.errors, MAX_WAIT_SECONDS) if job.errors <= self._client.settings.retries else None

    async def _retry(self, job: _Job, delay: float) -> None:
        await asyncio.sleep(delay)
        self._queues[host_of(job.url)].appendleft(job)
        await self._staff(host_of(job.url))

    def _finish(self, chunk: int, text: str, outcome: Download | RowFailure) -> None:
        self._unfinished[chunk] -= 1
        if ends_chunk := not self._unfinished[chunk]:
            del self._unfinished[chunk]
            self._open_chunks.release()
        self._bytes_put += _size(outcome)
        self.results.put(Result(chunk, text, outcome, ends_chunk))


def _in_starting_order(chunks: Sequence[Sequence[str]]) -> Iterator[tuple[int, str]]:
    """Near the end, a few URLs of each host go ahead, so that hanging hosts time out while there is other work."""
    scouts: Counter[str] = Counter()
    followers = []
    for chunk, texts in enumerate(chunks):
        for text in texts:
            if chunk < len(chunks) - SCOUTED_CHUNKS:
                yield chunk, text
            elif scouts[host := host_or_nothing(text)] < TIMEOUTS_UNTIL_DOWN[False]:
                scouts[host] += 1
                yield chunk, text
            else:
                followers.append((chunk, text))
    yield from followers


def _size(outcome: Download | RowFailure) -> int:
    """Counts overhead too, so that failures and tiny files cannot pile up either."""
    return 4096 + (len(outcome.body) if isinstance(outcome, Download) else 0)


def _allow_open_files() -> None:
    """The usual limit of 1,024, or 256 on macOS, is too few for the connections in use and those kept alive."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < WANTED_OPEN_FILES:
        wanted = WANTED_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, WANTED_OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))

"""A stand-in for S3 on loopback, which serves a folder's subfolders as buckets to be read, after a delay."""

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import parse_qs, unquote, urlsplit


class DistantStore(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, root: Path, latency_seconds: float) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.latency_seconds = root, latency_seconds
        self.requests: list[tuple[str, range]] = []
        """Each one's path, and the bytes that it was sent."""
        self.failures: list[int] = []
        """Statuses for the next requests."""


@contextmanager
def distant_store(root: Path, latency_seconds: float = 0) -> Iterator[DistantStore]:
    """Puts its address into the environment."""
    import s3fs

    with DistantStore(root, latency_seconds) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": "*",
        } | dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "stand-in")
        s3fs.S3FileSystem.clear_instance_cache()
        try:
            with mock.patch.dict(os.environ, environment):
                yield server
        finally:
            server.shutdown()
            s3fs.S3FileSystem.clear_instance_cache()


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: DistantStore

    def log_message(self, *_: Any) -> None: ...

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        time.sleep(self.server.latency_seconds)
        url = urlsplit(self.path)
        path, query = self.server.root / unquote(url.path).strip("/"), parse_qs(url.query)
        with suppress(IndexError):
            return self._say(self.server.failures.pop(), "<Error><Code>Busy</Code></Error>")
        if "list-type" in query:
            return self._say(200, _listing(path, query.get("prefix", [""])[0]))
        if not path.is_file():
            return self._say(404, "<Error><Code>NoSuchKey</Code></Error>")
        size, asked = path.stat().st_size, re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        span = range(size)[int(asked[1]) : int(asked[2] or size) + 1] if asked else range(size)
        self.server.requests.append((url.path, span if self.command == "GET" else range(0)))
        self._begin(206 if asked else 200, len(span))
        if self.command == "GET" and span:
            with path.open("rb") as file:
                self.connection.sendfile(file, span.start, len(span))
        return None

    do_HEAD = do_GET

    def _say(self, status: int, text: str) -> None:
        self.server.requests.append((self.path, range(0)))
        self._begin(status, len(text.encode()))
        if self.command == "GET":
            self.wfile.write(text.encode())

    def _begin(self, status: int, length: int) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        self.send_header("ETag", '"0"')
        self.end_headers()


def _listing(bucket: Path, prefix: str) -> str:
    entries = [
        f"<Contents><Key>{prefix}{entry.name}</Key><Size>{entry.stat().st_size}</Size></Contents>"
        if entry.is_file()
        else f"<CommonPrefixes><Prefix>{prefix}{entry.name}/</Prefix></CommonPrefixes>"
        for entry in sorted((bucket / prefix).glob("*"))
    ]
    return f"<ListBucketResult><KeyCount>{len(entries)}</KeyCount>{''.join(entries)}</ListBucketResult>"

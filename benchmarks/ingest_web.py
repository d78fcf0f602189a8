"""Stand-ins for the web on loopback: distinct photos behind nginx, and an endless supply of tiny images."""

import asyncio
import multiprocessing
import os
import socket
import ssl
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
import uvloop
from PIL import Image

HTTP_PORT, HTTPS_PORT, SLOW_PORT, TINY_PORT = 8480, 8443, 8481, 8482
HOSTS = [f"127.0.1.{number}" for number in range(1, 251)]
HANGING_HOSTS = HOSTS[25::50]
LATENCY_SECONDS = 0.2
LARGE_SIDE = 2000


def make_photos(data: Path, folder: Path, count: int, *, large: bool) -> None:
    """Writes 0.jpg, 1.jpg and so on. Each is a real photo rolled sideways by its own amount, so no two are equal."""
    if (folder / f"{count - 1}.jpg").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    paths = sorted([*data.glob("photos/*/*.jpg"), *data.glob("coco/images/*.jpg")])
    paths = [path for path in paths if max(Image.open(path).size) >= 480]
    for first, path in enumerate(paths):
        photo = Image.open(path).convert("RGB")
        scale = (LARGE_SIDE if large else 500) / max(photo.size)
        pixels = np.asarray(photo.resize((round(photo.width * scale), round(photo.height * scale))))
        for turn, number in enumerate(range(first, count, len(paths))):
            rolled = np.roll(pixels, turn * (16 if large else 3), axis=1)
            jpeg = simplejpeg.encode_jpeg(rolled, 90 if large else 96, colorsubsampling="420" if large else "444")
            (folder / f"{number}.jpg").write_bytes(jpeg)


@contextmanager
def nginx(work: Path) -> Iterator[None]:
    """Serves work/photos on every host. Programs started meanwhile trust its certificate besides the system's."""
    key, certificate, bundle, config = (work / name for name in ("key.pem", "site.pem", "bundle.pem", "nginx.conf"))
    names = "subjectAltName=" + ",".join(f"IP:{host}" for host in HOSTS)
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=benchmark"
    subprocess.run(
        [*request.split(), "-addext", names, "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    bundle.write_bytes(Path(ssl.get_default_verify_paths().cafile).read_bytes() + certificate.read_bytes())

    def listen(hosts: list[str], port: int, options: str = "") -> str:
        return " ".join(f"listen {host}:{port} {options};" for host in hosts)

    answering = [host for host in HOSTS if host not in HANGING_HOSTS]
    config.write_text(f"""
        load_module /usr/lib/nginx/modules/ngx_http_echo_module.so;
        daemon off; master_process off; pid nginx.pid; error_log nginx.log; worker_rlimit_nofile 16384;
        events {{ worker_connections 8192; }}
        http {{
            access_log off; sendfile on; root {work}/photos; default_type image/jpeg; log_not_found off;
            ssl_certificate {certificate}; ssl_certificate_key {key}; ssl_protocols TLSv1.3;
            server {{ {listen(HOSTS, HTTP_PORT)} {listen(HOSTS, HTTPS_PORT, "ssl")} }}
            server {{
                {listen(answering, SLOW_PORT)}
                location / {{ echo_sleep {LATENCY_SECONDS}; echo_exec /now$uri; }}
                location /now/ {{ alias {work}/photos/; }}
            }}
            server {{ {listen(HANGING_HOSTS, SLOW_PORT)} location / {{ echo_sleep 3600; }} }}
        }}""")
    with subprocess.Popen(["nginx", "-p", work, "-c", config]) as server:
        try:
            _wait_for(HTTP_PORT)
            os.environ.update(
                SSL_CERT_FILE=str(bundle), no_proxy="*", NO_ALBUMENTATIONS_UPDATE="1", WANDB_MODE="disabled"
            )
            yield
        finally:
            server.terminate()


def tiny_image(number: int) -> bytes:
    """A 48 px JPEG whose squares spell out the number."""
    bits = (number * 2 + 1) >> np.arange(36) & 1
    return simplejpeg.encode_jpeg((bits * 200).astype(np.uint8).reshape(6, 6, 1).repeat(3, 2).repeat(8, 1).repeat(8, 0))


class _TinyImages(asyncio.Protocol):
    """Answers /N.jpg with the tiny image of N."""

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, request: bytes) -> None:
        name = request.split(b" ", 2)[1][1:].removesuffix(b".jpg")
        status, body = b"404 Not Found", b""
        if name.isdigit():
            status, body = b"200 OK", tiny_image(int(name))
        self._transport.write(b"HTTP/1.1 %s\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body))


async def _serve_tiny_images() -> None:
    server = await asyncio.get_running_loop().create_server(_TinyImages, HOSTS, TINY_PORT)
    await server.serve_forever()


@contextmanager
def tiny_images() -> Iterator[None]:
    server = multiprocessing.get_context("fork").Process(target=lambda: uvloop.run(_serve_tiny_images()))
    server.start()
    try:
        _wait_for(TINY_PORT)
        yield
    finally:
        server.terminate()


def _wait_for(port: int) -> None:
    for _ in range(100):
        with socket.socket() as probe:
            if not probe.connect_ex((HOSTS[-1], port)):
                return
        time.sleep(0.1)
    raise TimeoutError(f"no server came up on port {port}")

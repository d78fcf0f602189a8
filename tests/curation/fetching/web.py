"""A web server on loopback whose every answer a test decides."""

import io
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image

SITE_FILES = ("/robots.txt", "/.well-known/tdmrep.json")


def picture(number):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(number).integers(0, 256, (48, 64, 3), np.uint8)).save(file, "JPEG")
    return file.getvalue()


class Site(ThreadingHTTPServer):
    """Serves `routes`: a path, or "*" for the rest, to bytes or to a function of the request. /N.jpg is a picture."""

    request_queue_size = 256

    def __init__(self, routes=None, tls=None, host="127.0.0.1"):
        super().__init__((host, 0), Request)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.routes = dict.fromkeys(SITE_FILES, status(404)) | (routes or {})
        self.url = f"http{'s' if tls else ''}://{host}:{self.server_port}"
        self.hits, self.clients = Counter(), set()
        self.in_flight = self.most_in_flight = 0
        self.lock, self.closed = threading.Lock(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def urls(self, count):
        return [f"{self.url}/{number}.jpg" for number in range(count)]

    def image_hits(self):
        return Counter({path: count for path, count in self.hits.items() if path not in SITE_FILES})


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_GET(self):
        with self.server.lock:
            self.server.hits[self.path] += 1
            self.server.clients.add(self.client_address)
        route = self.server.routes.get(self.path, self.server.routes.get("*", Request.send_picture))
        route(self) if callable(route) else self.send(route)

    def send(self, body=b"", code=200, headers=None):
        self.send_response(code)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def send_picture(self):
        self.send(picture(int(self.path.rsplit("/", 1)[1].split(".")[0])))

    def log_message(self, *_):
        pass


def status(code, headers=None, body=b""):
    return lambda request: request.send(body, code, headers)


def redirect(location):
    return status(302, {"Location": location})


def hang(request):
    request.server.closed.wait()


def slow_picture(request):
    site = request.server
    with site.lock:
        site.in_flight += 1
        site.most_in_flight = max(site.most_in_flight, site.in_flight)
    time.sleep(0.02)
    with site.lock:
        site.in_flight -= 1
    request.send_picture()


def endless(piece, pause):
    def route(request):
        request.send(headers={"Content-Length": None})
        while not request.server.closed.wait(pause):
            request.wfile.write(piece)

    return route

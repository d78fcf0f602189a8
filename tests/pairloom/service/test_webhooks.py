import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from sqlalchemy import update

from pairloom.service.state.tables import WebhookDelivery, now
from tests.pairloom.service.serving import Inside, curating


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.calls.append((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.statuses.pop(0))
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.statuses = [], [500, 307, 204]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def tried_again(served):
    with served.service.database.writing() as session:
        session.execute(update(WebhookDelivery).where(WebhookDelivery.due.is_not(None)).values(due=now()))
    served.service.webhook_sender.tick()
    return served.job(1)["webhook_calls"][0]["error"]


def test_a_webhook_is_signed_and_repeated_until_it_is_taken(tmp_path, receiver):
    served = Inside(tmp_path, private_webhooks=True)
    served.submit(curating(), webhook=f"http://127.0.0.1:{receiver.server_port}/hidden")
    served.client.post("/api/jobs/1/cancel")
    assert [tried_again(served) for _ in range(4)] == ["HTTP 500", "HTTP 307", None, None]
    assert [path for path, _, _ in receiver.calls] == ["/hidden"] * 3
    _, headers, body = receiver.calls[-1]
    secret = served.service.home.secret("webhook-secret").encode()
    assert headers["X-Pairloom-Signature"] == f"sha256={hmac.new(secret, body, 'sha256').hexdigest()}"
    assert json.loads(body)["job"]["state"] == "cancelled"
    plan = {"name": "a", "cron": "0 0 * * *", "steps": [curating()], "webhook": "http://localhost/hidden"}
    served.client.post("/api/schedules", json=plan).raise_for_status()
    assert not any("hidden" in served.client.get(path).text for path in ("/api/jobs/1", "/api/schedules", "/api/audit"))


def test_private_addresses_are_refused_by_default(inside, receiver):
    port = receiver.server_port
    for host in ("127.0.0.1", "0x7f.1", "[::ffff:127.0.0.1]"):
        assert "not a public address" in inside.submit(curating(), webhook=f"http://{host}:{port}/", expect=422)
    assert "only http and https" in inside.submit(curating(), webhook="ftp://localhost/", expect=422)
    inside.submit(curating(), webhook=f"http://localhost:{port}/")
    inside.client.post("/api/jobs/1/cancel")
    assert "not a public address" in tried_again(inside)
    assert receiver.calls == []

import re
import socket

import pytest
from fastapi.routing import iter_route_contexts
from fastapi.testclient import TestClient

import pairloom
from pairloom.cli.main import main
from pairloom.service.server import MAX_HEADER_BYTES
from pairloom.service.web.app import MAX_BODY_BYTES
from tests.pairloom.service.serving import Inside, Served, curating

OPEN = {"/health", "/health/ready", "/sign-in", "/openapi.json"}
# Any other GET is a viewer's, and any other change an admin's.
ROLES = {
    "GET /api/tokens": "admin",
    "GET /api/audit": "admin",
    "GET /access": "admin",
    "GET /jobs/new": "admin",
    "GET /schedules/{number}": "admin",
    "GET /datasets/{number}/takedown": "admin",
    "POST /api/datasets/{number}/reviews": "reviewer",
    "POST /api/datasets/{number}/publish": "reviewer",
    "POST /sign-out": "viewer",
}


def test_every_route_refuses_a_missing_token_and_a_weaker_role(inside):
    routes = [(method, route.path) for route in iter_route_contexts(inside.app.routes) for method in route.methods]
    assert len(routes) > 40 and {path for _, path in routes} > OPEN
    holders = {role: inside.bearer(role) for role in ("viewer", "reviewer", "admin")}
    stranger = TestClient(inside.app)
    for method, path in routes:
        if path in OPEN:
            continue
        address = re.sub(r"{\w+}", "99", path)
        for headers in ({}, {"Accept": "text/html"}, {"Authorization": "Bearer plm_wrong"}, {"Cookie": "pairloom=x"}):
            assert stranger.request(method, address, headers=headers).status_code == 401, (method, path)
        needed = list(holders).index(ROLES.get(f"{method} {path}", "viewer" if method == "GET" else "admin"))
        for rank, headers in enumerate(holders.values()):
            status = stranger.request(method, address, headers=headers).status_code
            assert status != 401 and (status == 403) == (rank < needed), (method, path, rank)
    assert "default-src 'none'" in stranger.get("/sign-in").headers["content-security-policy"]
    assert {stranger.get(path).status_code for path in OPEN} == {200}


def test_a_cookie_changes_things_only_from_our_pages_and_ends_with_its_token(inside):
    token = inside.bearer("admin")["Authorization"].split()[1]
    browser, form = (
        TestClient(inside.app, follow_redirects=False),
        {"token": f" {token}\n", "destination": "//x.test/a"},
    )
    assert browser.post("/sign-in", data={"token": "wrong"}).status_code == 401
    assert browser.post("/sign-in", data=form, headers={"Sec-Fetch-Site": "same-site"}).status_code == 403
    signed_in = browser.post("/sign-in", data=form)
    assert signed_in.headers["location"] == "/x.test/a"
    assert "HttpOnly" in signed_in.headers["set-cookie"] and token not in signed_in.headers["set-cookie"]

    job = {"steps": [curating()]}
    assert browser.post("/api/jobs", json=job).status_code == 403
    assert browser.post("/api/jobs", json=job, headers={"X-Pairloom-Page": "1"}).status_code == 201
    preflight = browser.options(
        "/api/jobs", headers={"Origin": "http://x.test", "Access-Control-Request-Method": "POST"}
    )
    assert "access-control-allow-origin" not in preflight.headers
    inside.client.delete("/api/tokens/2").raise_for_status()
    assert browser.get("/").status_code == 401
    assert [(event["who"], event["action"]) for event in inside.client.get("/api/audit?limit=3").json()] == [
        ("admin", "token.revoke"),
        ("a admin", "job.submit"),
        ("a admin", "sign_in"),
    ]


def test_signing_out_ends_the_cookie_on_the_server(inside):
    browser = TestClient(inside.app)
    assert browser.post("/sign-in", data={"token": inside.token}).status_code == 200
    kept = {"Cookie": f"pairloom={browser.cookies['pairloom']}"}
    browser.post("/sign-out", headers={"X-Pairloom-Page": "1"}).raise_for_status()
    assert browser.get("/", headers=kept).status_code == 401


def test_tokens_from_the_command_line_and_no_secret_in_the_database(inside, capsys):
    home = inside.service.home
    assert main(["token", "add", "night shift", "--role=reviewer", f"--home={home.folder}"]) == 0
    headers = {"Authorization": f"Bearer {(token := capsys.readouterr().out.strip())}"}
    assert inside.client.get("/api/jobs", headers=headers).status_code == 200
    stored = b"".join(path.read_bytes() for path in home.folder.glob("service.db*"))
    assert b"night shift" in stored and token.encode() not in stored and inside.token.encode() not in stored
    assert {path.stat().st_mode & 0o077 for path in (home.folder, *home.folder.iterdir())} == {0}
    assert main(["token", "revoke", "night shift", f"--home={home.folder}"]) == 0
    assert inside.client.get("/api/jobs", headers=headers).status_code == 401


def test_a_start_without_an_admin_makes_one_whatever_names_are_taken(inside, tmp_path):
    home = inside.service.home.folder
    pairloom.revoke_token("admin", home=home)
    pairloom.add_token("admin", "viewer", home=home)
    with pytest.raises(pairloom.UsageError, match="name"):
        pairloom.add_token(" ", "viewer", home=home)
    assert Inside(tmp_path).client.get("/api/tokens").status_code == 200


@pytest.mark.parametrize(
    ("content_type", "body", "message"),
    [
        ("x-www-form-urlencoded", "{}", "Content-Type: application/json"),
        ("json", '{"steps": [,', "not JSON: Expecting value, at character 11"),
        ("json", '{"steps": [{"kind": "curate", "dataset": "a", "settings": {"embed": {}}}]}', "dotted names"),
    ],
)
def test_mistakes_made_with_curl_are_named(inside, content_type, body, message):
    response = inside.client.post("/api/jobs", content=body, headers={"Content-Type": f"application/{content_type}"})
    assert response.status_code == 422 and message in response.json()["detail"]


@pytest.mark.parametrize(
    ("body", "statuses"),
    [
        pytest.param(b" " * (MAX_BODY_BYTES + 1), {413}, id="large"),
        pytest.param([b" " * MAX_BODY_BYTES, b"{}"], {413}, id="large, of no stated length"),
        pytest.param(b"[" * 100_000, {400, 422}, id="deep"),
        pytest.param(b'{"steps": [{"kind": "curate", "dataset": "a\\ud800"}]}', {422}, id="half a character"),
        pytest.param(b'{"steps": [{"kind": "curate", "dataset": "a\\u0000b"}]}', {422}, id="NUL"),
    ],
)
def test_bodies_past_the_limits_are_refused(inside, body, statuses):
    response = inside.client.post("/api/jobs", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code in statuses


def test_a_real_server_refuses_a_request_that_is_too_large_before_its_end(tmp_path):
    start = b"POST /api/jobs HTTP/1.1\r\nHost: here\r\nContent-Type: application/json\r\n"
    unfinished = {
        b"413": start + b"Content-Length: 99000000000\r\n\r\n",
        b"400": start + b"Cookie: ".ljust(MAX_HEADER_BYTES, b"a"),
    }
    with Served(tmp_path) as served:
        for status, request in unfinished.items():
            with socket.create_connection(("127.0.0.1", served.client.base_url.port), timeout=60) as connection:
                connection.sendall(request)
                assert connection.recv(100).split()[1] == status

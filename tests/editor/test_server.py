"""Access control and invalid requests. They go directly to the application, without a socket."""

import asyncio
import os

import httpx
import pytest

from tests.support import run_tat
from trackassess.editor import server

ORIGIN = "http://127.0.0.1:8123"
DELETE_REQUEST = {"revision": 0, "action": "delete", "selection": [{"layer": "truth", "id": "a"}]}


@pytest.fixture
def session(make_session):
    return make_session()


@pytest.fixture
def app(session):
    return server.create_app(session, 8123)


def send_request(app, url, method="POST", headers=(("Origin", ORIGIN),), **body):
    async def send_async():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return await client.request(method, url, headers=dict(headers), **body)

    return asyncio.run(send_async())


def test_a_same_origin_request_is_accepted(app, session):
    assert send_request(app, app.url + "edit", json=DELETE_REQUEST).status_code == 200
    assert "a" not in session.workbench and '"delete"' in session.workbench.log.read_text()


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Origin": "null"},
        {"Origin": "http://other.invalid"},
        {"Origin": "http://127.0.0.1:8124"},
        {"Origin": "http://other.invalid:8123", "Host": "other.invalid:8123"},
    ],
)
def test_another_origin_or_host_is_rejected(app, session, headers):
    assert send_request(app, app.url + "edit", headers=headers, json=DELETE_REQUEST).status_code == 403
    assert "a" in session.workbench


@pytest.mark.parametrize("prefix", ["", "/wrong", "/é"])
def test_nothing_is_served_without_the_token(app, prefix):
    assert send_request(app, f"{ORIGIN}{prefix}/edit", json=DELETE_REQUEST).status_code == 403
    assert send_request(app, f"{ORIGIN}{prefix}/", "GET", {}).status_code == 403


def test_a_tunnel_may_use_another_port(app):
    headers = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert send_request(app, app.url + "status", headers=headers, json={}).status_code == 200


def test_the_single_use_url_works_once(app):
    url = app.create_single_use_url()
    assert ORIGIN + send_request(app, url, "GET", {}).headers["location"] == app.url
    assert send_request(app, url, "GET", {}).status_code == 403


@pytest.mark.parametrize("name", ["truth.csv", "server.py", "%2e%2e/server.py", "page/main.js"])
def test_no_file_is_served_but_the_pages_own(app, name):
    assert send_request(app, app.url + name, "GET", {}).status_code == 404


def test_an_edit_cannot_name_a_file_that_was_not_given(app, scene):
    (scene / "other.csv").write_bytes((scene / "radar.csv").read_bytes())
    copy = {"revision": 0, "action": "copy", "selection": [{"layer": "tracks:other.csv", "id": "1"}]}
    response = send_request(app, app.url + "edit", json=copy)
    assert response.status_code == 400 and "no file is called" in response.text


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[1]",
        b'{"revision": 0}',
        b'{"revision": 0, "action": "fly"}',
        b'{"revision": 0, "action": "undo"}',
    ],
)
def test_an_invalid_request_is_refused_and_logs_nothing(app, session, body):
    assert send_request(app, app.url + "edit", content=body).status_code == 400
    assert not session.workbench.log.exists()


def test_an_edit_that_cannot_be_saved_is_not_applied(app, session, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    response = send_request(app, app.url + "edit", json=DELETE_REQUEST)
    assert response.is_error and "No space left" in response.text and "a" in session.workbench


def test_it_listens_on_loopback_and_reports_a_port_in_use(scene):
    with server.open_listener(0) as listener:
        host, port = listener.getsockname()
        result = run_tat("truth", "edit", "truth.csv", "--port", port, "--no-browser", cwd=scene, status=2)
    assert host == "127.0.0.1" and f"Port {port} is taken" in result.stderr

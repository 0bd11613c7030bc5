"""Downloads, from HTTP servers on the loopback interface."""

import hashlib
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

import trackassess
from trackassess.core.errors import InputError
from trackassess.io import opening

CHUNK_COUNT, CHUNK_INTERVAL_SECONDS, STALL_TIMEOUT_SECONDS = 25, 0.1, 1.5


def create_table(x):
    return ("time,id,x,y\n" + "".join(f"{time},a,{x},0\n" for time in range(CHUNK_COUNT - 1))).encode()


class Handler(BaseHTTPRequestHandler):
    """Responds to the Nth request with a table in which x is N."""

    def do_GET(self):
        self.server.requests.append(self.path)
        content, path = create_table(len(self.server.requests)), urlsplit(self.path).path
        self.send_response(403 if path == "/forbidden.csv" else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        for line in content.splitlines(keepends=True):
            self.wfile.write(line)
            if path == "/stalled.csv":
                self.server.stopped.wait()
                return
            time.sleep(CHUNK_INTERVAL_SECONDS if path == "/slow.csv" else 0)

    def log_message(self, *_):
        pass


@pytest.fixture
def start_server(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    servers = []

    def start_server():
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.requests, server.stopped = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        servers.append(server)
        return server

    yield start_server
    for server in servers:
        server.stopped.set()
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize("job_count", [1, 2])
def test_url_is_fetched_once_and_its_hash_is_of_the_assessed_bytes(tmp_path, start_server, job_count):
    server = start_server()
    tracks = {name: f"{server.url}/{name}.csv" for name in ("a", "b")}
    settings = {"sensor": {"sigma": 10}}
    truth = f"{server.url}/truth.csv"
    result = trackassess.assess(truth, tracks, settings, "rating", out=tmp_path, jobs=job_count)
    assert server.requests == ["/truth.csv", "/a.csv", "/b.csv"]
    (inputs,) = trackassess.load(tmp_path).provenance["inputs"].values()
    assert inputs["truth"]["sha256"] == hashlib.sha256(create_table(1)).hexdigest()
    assert inputs["tracks"]["b"]["sha256"] == hashlib.sha256(create_table(3)).hexdigest()
    assert set(result.table("truth_rows")["x"]) == {1}
    assert set(result.associations.filter(tracker="b")["x"]) == {3}


def test_only_a_stalled_download_times_out(start_server, monkeypatch):
    monkeypatch.setattr(opening, "STALL_TIMEOUT_SECONDS", STALL_TIMEOUT_SECONDS)
    server = start_server()
    assert CHUNK_COUNT * CHUNK_INTERVAL_SECONDS > STALL_TIMEOUT_SECONDS
    assert opening.open_file(f"{server.url}/slow.csv").read() == create_table(1)
    with pytest.raises(InputError, match=r"stalled\.csv: cannot be fetched: no data for 1\.5 s"):
        opening.open_file(f"{server.url}/stalled.csv")


def test_http_error_names_its_status_and_no_secret(start_server):
    url = start_server().url.replace("://", "://me:secret@") + "/forbidden.csv?key=secret"
    with pytest.raises(InputError, match="403") as error:
        opening.open_file(url)
    assert "secret" not in str(error.value)


def test_proxy_variables_are_honoured(start_server, monkeypatch):
    origin, proxy = start_server(), start_server()
    url = f"{origin.url}/a.csv"
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    opening.open_file(url)
    assert (origin.requests, proxy.requests) == ([], [url])
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    opening.open_file(url)
    assert (origin.requests, proxy.requests) == (["/a.csv"], [url])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://me:p@ss@example.org/a.csv?key=1&sig=2", "https://example.org/a.csv"),
        ("ours=s3://bucket/a@b.csv?token", "ours=s3://bucket/a@b.csv"),
        ("data/me@home?.csv", "data/me@home?.csv"),
    ],
)
def test_redact_url(text, expected):
    assert opening.redact_url(text) == expected

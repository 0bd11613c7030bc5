"""The HTTP server: routes and access control. No request names a file; the page's files are a fixed list."""

import secrets
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from pathlib import PurePath
from typing import TypeVar

import uvicorn
from pydantic_core import from_json, to_json
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trackassess.config.base import SettingsSection, validate_settings
from trackassess.core.errors import AssessError, SettingsError
from trackassess.core.termination import extend_grace_period
from trackassess.editor.messages import ClickRequest, EditRequest, SearchRequest, SelectionState, ViewState
from trackassess.editor.session import Session, StaleRevisionError
from trackassess.presentation.style import read_plotly_script

SAVE_TIMEOUT_SECONDS = 120  # for writing the edited truth after a termination signal
LOOPBACK = "127.0.0.1"
PAGE_DIRECTORY = files(__package__).joinpath("page")
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
SECURITY_HEADERS = {
    # Plotly writes style attributes, but needs no inline script.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

RequestModel = TypeVar("RequestModel", bound=SettingsSection)


class AuthMiddleware:
    """Passes to `app`, served on `port`, only same-origin requests whose path starts with a random token.

    A cookie cannot carry the token, because browsers send cookies to every local port.
    """

    def __init__(self, app: ASGIApp, port: int) -> None:
        self._app, self._origin = app, f"http://{LOOPBACK}:{port}"
        self._token = secrets.token_urlsafe(24)
        self._single_use_token: str | None = None
        self.url = f"{self._origin}/{self._token}/"

    def create_single_use_url(self) -> str:
        """Return a URL that redirects to `url` once. Other users can read the browser's command line."""
        self._single_use_token = secrets.token_urlsafe(24)
        return f"{self._origin}/{self._single_use_token}/"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        handler = self._check_access(scope) or self._app
        await handler({**scope, "root_path": f"/{self._token}"}, receive, send_with_headers)

    def _check_access(self, scope: Scope) -> Response | None:
        """Return a rejection or a redirect, or None if the request is authorized."""
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        # Another host name indicates DNS rebinding. Another port may be an SSH tunnel.
        if host.partition(":")[0] not in (LOOPBACK, "localhost"):
            return PlainTextResponse(f"The Host header must be {LOOPBACK} or localhost.", 403)
        if origin != f"http://{host}" and (origin is not None or scope["method"] != "GET"):
            return PlainTextResponse("The editor accepts requests only from its own page.", 403)
        token = scope["path"].removeprefix("/").partition("/")[0].encode()
        if secrets.compare_digest(token, self._token.encode()):
            return None
        if self._single_use_token and secrets.compare_digest(token, self._single_use_token.encode()):
            self._single_use_token = None
            return RedirectResponse(f"/{self._token}/", 303)
        if scope["method"] == "GET":  # such as a reload after a restart; this page holds no data and no token
            return HTMLResponse(PAGE_DIRECTORY.joinpath("expired.html").read_bytes(), 403)
        return PlainTextResponse("Open the full URL that `tat truth edit` printed.", 403)


def create_app(session: Session, port: int) -> AuthMiddleware:
    """Create the ASGI application that serves `session` on `port`."""
    assets = {file.name: file.read_bytes() for file in PAGE_DIRECTORY.iterdir()}
    assets["plotly.js"] = read_plotly_script().encode()
    routes = [
        *(_build_static_route(name, data) for name, data in assets.items() if PurePath(name).suffix in MEDIA_TYPES),
        _build_json_route("/recording", SettingsSection, lambda _: session.recording),
        _build_json_route("/status", SettingsSection, lambda _: session.get_status()),
        _build_json_route("/figures", ViewState, session.render_figures),
        _build_json_route("/hits", ClickRequest, session.find_hits),
        _build_json_route("/extent", SelectionState, session.compute_extent),
        _build_json_route("/find", SearchRequest, session.find_object),
        _build_json_route("/tooltip", ClickRequest, session.build_tooltip),
        _build_json_route("/edit", EditRequest, session.apply_edit),
    ]
    return AuthMiddleware(Starlette(routes=routes), port)


def _build_static_route(name: str, content: bytes) -> Route:
    async def send_content(request: Request) -> Response:
        return Response(content, media_type=MEDIA_TYPES[PurePath(name).suffix])

    return Route("/" + name.removesuffix("index.html"), send_content)


def _build_json_route[RequestModel: SettingsSection](
    path: str, model: type[RequestModel], handler: Callable[[RequestModel], object]
) -> Route:
    def handle_body(body: bytes) -> Response:
        try:
            data = from_json(body)
        except ValueError:
            return PlainTextResponse("The request is not JSON.", 400)
        try:
            result = handler(validate_settings(model, data, "request"))
        except AssessError as error:
            return PlainTextResponse(str(error), 409 if isinstance(error, StaleRevisionError) else 400)
        except OSError as error:
            return PlainTextResponse(f"The edit could not be saved, and was not applied: {error.strerror}.", 507)
        return Response(to_json(result, inf_nan_mode="null"), media_type="application/json")

    async def handle_request(request: Request) -> Response:
        return await run_in_threadpool(handle_body, await request.body())

    return Route(path, handle_request, methods=["POST"])


def open_listener(port: int) -> socket.socket:
    """Listen on loopback `port`, or on any free port if it is 0. Raises `SettingsError` if that fails."""
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError:
        raise SettingsError(f"Port {port} is taken or not allowed. Omit --port to use any free one.") from None
    # Accepted sockets inherit this. Without it, each response body is delayed 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve_app(app: ASGIApp, listener: socket.socket) -> bool:
    """Serve `app` on `listener` until SIGINT, SIGTERM or SIGHUP. Return whether it was SIGHUP."""
    config = uvicorn.Config(app, log_level="warning", lifespan="off", ws="none", proxy_headers=False)
    server, is_hung_up = uvicorn.Server(config), False

    def on_hangup(*_: object) -> None:
        nonlocal is_hung_up
        server.should_exit = is_hung_up = True

    # The handler stays installed: a closing terminal sends SIGHUP twice, the second during the last write.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, on_hangup)
    extend_grace_period(SAVE_TIMEOUT_SECONDS)
    with suppress(KeyboardInterrupt, SystemExit):  # SIGINT and SIGTERM, which uvicorn raises again
        server.run([listener])
    return is_hung_up

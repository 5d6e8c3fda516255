"""Authentication and validation of every request, before it is routed to the page or the API."""

import base64
import ipaddress
import json
import secrets
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

UPLOAD_PATH = "/page/references"
MAX_UPLOAD_BYTES = 20_000_000
MAX_BODY_BYTES = 200_000


def build_error_response(status: int, message: str, **headers: str) -> Response:
    """Return a JSON response in OpenAI's error format."""
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": None}
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return JSONResponse({"error": error}, status, headers)


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class RequestValidationMiddleware:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app = app
        self.token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, send)
            return
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        request = Request(scope, receive)
        error_response = self._authorize_request(request) or _check_size(request)
        with suppress(ClientDisconnect):
            if not error_response and request.method == "POST" and scope["path"] != UPLOAD_PATH:
                body = await request.body()
                error_response = _check_body(body)
                receive = _replay_body(body, receive)
            handler = error_response or self.app
            await handler(scope, receive, send)

    def _authorize_request(self, request: Request) -> Response | None:
        host = request.headers.get("host", "")
        origin = request.headers.get("origin")
        if origin and origin.partition("://")[2] != host:
            return build_error_response(403, "Requests from other sites' pages are refused.")
        if self.token is None:
            # Prevents DNS rebinding: a domain that resolves to 127.0.0.1 still appears in the Host header.
            if _is_loopback_header(host):
                return None
            return build_error_response(403, "Without a token, this server answers only as localhost.")
        credentials = _parse_credentials(request.headers.get("authorization", ""))
        if secrets.compare_digest(credentials, self.token.encode()):
            return None
        return build_error_response(
            401, "Pass the server's token as the API key or the password.", www_authenticate="Basic"
        )


def _is_loopback_header(host_header: str) -> bool:
    try:
        name = urlsplit(f"//{host_header}").hostname
    except ValueError:
        return False
    return is_loopback(name or "")


def _parse_credentials(authorization: str) -> bytes:
    """Return the API key, or the password of HTTP Basic authentication."""
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() != "basic":
        return credentials.encode()
    try:
        _, _, password = base64.b64decode(credentials).partition(b":")
    except ValueError:
        return b""
    return password


def _check_size(request: Request) -> Response | None:
    if request.method != "POST":
        return None
    length = request.headers.get("content-length", "")
    if not length.isdigit() or "transfer-encoding" in request.headers:
        return build_error_response(411, "Send a Content-Length.")
    limit = MAX_UPLOAD_BYTES if request.scope["path"] == UPLOAD_PATH else MAX_BODY_BYTES
    if int(length) > limit:
        return build_error_response(413, f"The request is over the limit of {limit / 1e6:g} MB.")
    return None


def _check_body(body: bytes) -> Response | None:
    try:
        values = json.loads(body)
        json.dumps(values, ensure_ascii=False).encode()  # fails on an unpaired surrogate
    except (ValueError, RecursionError):
        return build_error_response(400, "The body must be JSON, in valid Unicode.")
    return None


def _replay_body(body: bytes, receive: Receive) -> Receive:
    pending_messages = [{"type": "http.request", "body": body}]

    async def receive_message() -> Message:
        return pending_messages.pop() if pending_messages else await receive()

    return receive_message

"""The HTTP server, which serves the page and the API on one port."""

import os
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from f5_lightning.errors import InputError
from f5_lightning.serving.api import Api
from f5_lightning.serving.middleware import RequestValidationMiddleware, build_error_response, is_loopback
from f5_lightning.serving.page import Page
from f5_lightning.serving.service import Service
from f5_lightning.serving.streaming import SEND_TIMEOUT_SECONDS, StreamLimiter

TOKEN_VARIABLE = "F5_LIGHTNING_TOKEN"
MIN_TOKEN_LENGTH = 16
# By default, the kernel buffers megabytes for a client that does not read, which hides that it has stalled.
SEND_BUFFER_BYTES = 131_072


def read_auth_token(host: str) -> str | None:
    """Read the token from the environment, because command lines are visible to other users of the machine."""
    token = os.environ.get(TOKEN_VARIABLE) or None
    if token is None and is_loopback(host):
        return None
    if token is None or len(token) < MIN_TOKEN_LENGTH:
        raise InputError(
            f"To serve on {host}, set {TOKEN_VARIABLE} to a secret of {MIN_TOKEN_LENGTH} characters or more."
        )
    return token


def run_server(service: Service, host: str, port: int, token: str | None) -> None:
    with _open_socket(host, port) as server_socket, _create_server(service, token) as server:
        print(f"Serving on {_format_url(server_socket, host)}", flush=True)
        server.run([server_socket])


@contextmanager
def run_background_server(service: Service, port: int = 0, token: str | None = None) -> Iterator[str]:
    """Serve on loopback from a background thread, and yield the URL."""
    host = "127.0.0.1"
    with _open_socket(host, port) as server_socket, _create_server(service, token) as server:
        thread = Thread(target=server.run, args=([server_socket],))
        thread.start()
        try:
            yield _format_url(server_socket, host)
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def _create_server(service: Service, token: str | None) -> Iterator[uvicorn.Server]:
    with closing(service), TemporaryDirectory(prefix="f5_lightning_") as directory:
        stream_limiter = StreamLimiter()
        api = Api(service, stream_limiter)
        page = Page(service, stream_limiter, Path(directory))
        handlers: dict[Any, Any] = {InputError: _handle_input_error, HTTPException: _handle_http_error}
        app = Starlette(routes=[*api.build_routes(), *page.build_routes()], exception_handlers=handlers)
        config = uvicorn.Config(
            RequestValidationMiddleware(app, token), log_level="warning", timeout_graceful_shutdown=3
        )
        yield uvicorn.Server(config)


def _open_socket(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        server_socket = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error}. Choose another --host or --port.") from error
    # Accepted connections inherit these options.
    server_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
    server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # or a closed connection could wait forever to flush its buffer
        server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(2 * SEND_TIMEOUT_SECONDS * 1000))
    return server_socket


def _format_url(server_socket: socket.socket, host: str) -> str:
    name = f"[{host}]" if ":" in host else host
    return f"http://{name}:{server_socket.getsockname()[1]}"


async def _handle_input_error(_: Request, error: InputError) -> Response:
    return build_error_response(400, str(error))


async def _handle_http_error(_: Request, error: HTTPException) -> Response:
    return build_error_response(error.status_code, error.detail, **(error.headers or {}))

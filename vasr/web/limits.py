"""A waitress server that limits request bodies before the application sees them.

waitress buffers a whole body before it calls the application, and has no documented hook to prevent that. This module
holds every use of its internals, and `check_waitress_internals` verifies them before a server starts.
"""

import json
import logging
import socket
import threading
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any

from flask import Flask
from waitress import wasyncore
from waitress.adjustments import Adjustments
from waitress.buffers import OverflowableBuffer
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser
from waitress.server import BaseWSGIServer, create_server
from waitress.utilities import RequestEntityTooLarge
from werkzeug.wrappers import Request

from embeddings.runtime.errors import UserError
from vasr.web import uploads
from vasr.web.access_control import extract_path_token, has_token

THREAD_COUNT = 32  # most wait for a query thread; the others serve images and the status meanwhile


class DiscardingBuffer(OverflowableBuffer):
    def append(self, data: bytes) -> None:
        """Discard `data`."""


class UploadTooLargeError(RequestEntityTooLarge):
    """waitress's 413 response, in the API's JSON format."""

    def to_response(self, ident: str | None = None) -> tuple[str, list[tuple[str, str]], bytes]:
        return f"{self.code} {self.reason}", [("Content-Type", "application/json")], self.body.encode()


class TokenParser(HTTPRequestParser):
    """Discards the body of a request that lacks `token`."""

    error: Any

    def __init__(self, adjustments: Adjustments, token: str, port: int) -> None:
        super().__init__(adjustments)
        self._token, self._port = token, port

    def parse_header(self, header_plus: bytes) -> None:
        super().parse_header(header_plus)
        environ = {f"HTTP_{name}": value for name, value in self.headers.items()}
        environ |= {"PATH_INFO": self.path, "SERVER_PORT": str(self._port)}
        if self.body_rcv is not None and not has_token(Request(extract_path_token(environ)), self._token):
            # The body is still read to its end, so that the client gets the 401 and not a connection reset.
            self.body_rcv.buf = DiscardingBuffer(0)

    def received(self, data: bytes) -> int:
        consumed = super().received(data)
        if isinstance(self.error, RequestEntityTooLarge):
            message = f"Cannot use this file: it is larger than {uploads.MAX_BYTES >> 20} MB; scale it down."
            self.error = UploadTooLargeError(json.dumps({"error": message}))
        return consumed


def check_waitress_internals() -> None:
    """Raise unless waitress has the hooks for `TokenParser`, and the parser discards a body that lacks the token."""
    with suppress(AttributeError, TypeError):
        parser = TokenParser(Adjustments(), "token", 0)
        parser.received(b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1\r\n\r\n")
        parser.received(b"x")
        hooks = BaseWSGIServer.channel_class, HTTPChannel.parser_class, wasyncore.close_all
        is_parsed = parser.completed and parser.error is None
        if all(map(callable, hooks)) and is_parsed and not parser.get_body_stream().read():
            return
    raise UserError(
        f"serve cannot limit request bodies with waitress {version('waitress')}. Run `pip install 'waitress==3.1.*'`."
    )


class HttpServer:
    """Serves `app` on a thread. A body is buffered only in memory, up to the upload limit, and only with `token`."""

    def __init__(self, app: Flask, listener: socket.socket, token: str) -> None:
        class Channel(HTTPChannel):
            parser_class: Any = staticmethod(partial(TokenParser, token=token, port=listener.getsockname()[1]))

        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns whenever a request has to wait
        body_limit = uploads.MAX_BYTES + 1  # waitress rejects a body of exactly its limit
        self._channels: dict[int, Any] = {}
        self._server: Any = create_server(
            app,
            map=self._channels,
            sockets=[listener],
            threads=THREAD_COUNT,
            max_request_body_size=body_limit,
            inbuf_overflow=body_limit,
            asyncore_use_poll=True,
        )
        self._server.channel_class = Channel
        self.thread = threading.Thread(target=self._server.run, name="vasr-server", daemon=True)
        self.thread.start()

    def stop(self) -> None:
        if self.thread.is_alive():
            # The sockets must be closed on the thread that polls them.
            self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._channels))
            self.thread.join()
        self._server.task_dispatcher.shutdown()

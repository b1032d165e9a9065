"""`vasr serve`."""

import ipaddress
import os
import re
import secrets
import socket
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from embeddings.images.memory import is_path
from embeddings.images.paths import resolve_unicode_path
from embeddings.images.shards import is_shard_path
from embeddings.runtime.errors import UserError
from vasr.core.config import DataConfig, to_list
from vasr.core.reasoner_names import to_reasoner_name
from vasr.core.results import Hidden, Result
from vasr.data.photos.imported import contains_embeddings
from vasr.engine.runs.run import Run, find_runs
from vasr.engine.solving.feedback_table import FeedbackTable
from vasr.web.access_control import install_access_control
from vasr.web.api import Worker, create_app
from vasr.web.gallery_service import GalleryService
from vasr.web.limits import HttpServer, check_waitress_internals

DEFAULT_PORT = 8765
TOKEN_PATTERN = re.compile(r"[A-Za-z0-9_.~-]{8,200}")


@dataclass(frozen=True)
class Server(Result, AbstractContextManager["Server"]):
    """A running server. As a context manager, it stops on exit."""

    url: str  # of the page, with the token; the API is at url + "api/…"
    token: str
    http_server: Hidden[HttpServer]
    worker: Hidden[Worker]

    def wait_until_ready(self) -> Self:
        """Block until the gallery is embedded. Raise its error if that fails."""
        self.worker.wait_until_ready()
        return self

    def wait(self) -> None:
        """Serve until Ctrl-C."""
        with self, suppress(KeyboardInterrupt):
            self.wait_until_ready()
            self.http_server.thread.join()

    def stop(self) -> None:
        self.http_server.stop()
        self.worker.stop()

    def __exit__(self, *_: object) -> None:
        self.stop()


def serve(
    photos: Any,
    *,
    port: int = DEFAULT_PORT,
    host: str = "127.0.0.1",
    token: str | None = None,
    allow_host: Sequence[str] | None = None,
    runs: Sequence[str | Path] | None = None,
    reasoners: Sequence[str] | None = None,
    facets: Mapping[str, Sequence[str]] | None = None,
    feedback: str | Path | None = None,
    block: bool = True,
    **options: Any,
) -> Server:
    """Serve a page and a JSON API for solving analogies among `photos`.

    It runs until Ctrl-C; with `block=False` it returns at once, and runs until `stop()`. Every request needs `token`:
    by default $VASR_TOKEN, or else a random one. The printed URL and `url` contain it. The page also offers `runs` and
    more training-free `reasoners`. With `feedback`, a table as for `Solver`, the page has buttons that mark answers
    as right or wrong. The other options are the fields of `DataConfig`.
    """
    config = DataConfig(**options)
    if contains_embeddings(photos) or config.embeddings is not None:
        raise UserError("serve needs image files to display, but embeddings were given. Pass images only.")
    is_single_path = is_path(photos) and not is_shard_path(photos)
    if is_single_path and not os.path.exists(resolve_unicode_path(os.path.expanduser(photos))):
        raise UserError(f"{photos} does not exist. Pass a directory, a zip or a table of images.")
    reasoner_names = list(map(to_reasoner_name, to_list(reasoners)))
    loaded_runs = [Run.load(directory, reasoner_names) for directory in find_runs(to_list(runs))]
    for run in loaded_runs:
        if run.task.panels != 4 or not run.backbone:
            raise UserError(f"--runs: {run.directory} does not solve analogies between photos. Remove it.")
    token = token or os.environ.get("VASR_TOKEN") or secrets.token_urlsafe()
    if not TOKEN_PATTERN.fullmatch(token):
        raise UserError(
            f"--token must be 8 to 200 letters, digits, dashes or underscores; got {len(token)} characters."
        )
    if feedback is not None:
        FeedbackTable(feedback).read_rows()  # raises before the gallery is embedded
    check_waitress_internals()

    listener = _open_listener(host, port)
    address, port = listener.getsockname()[:2]
    worker = Worker(lambda: GalleryService(photos, config, loaded_runs, reasoner_names, facets, feedback))
    app = create_app(worker)
    install_access_control(app, [host, *to_list(allow_host)], token)
    host_name = socket.gethostname() if ipaddress.ip_address(address).is_unspecified else host
    url = f"http://[{host_name}]:{port}/" if ":" in host_name else f"http://{host_name}:{port}/"
    server = Server(f"{url}token/{token}/", token, HttpServer(app, listener, token), worker)
    if block:
        print(f"Open {server.url}", flush=True)
        server.wait()
    return server


def _open_listener(host: str, port: int) -> socket.socket:
    if not host:  # a socket would bind to every address
        raise UserError("--host is empty. Pass an address, such as 127.0.0.1.")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot listen on {host}, port {port}: {reason}. Choose another --port or --host.") from error

"""A Hugging Face Hub on loopback, for the real client."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlparse

from huggingface_hub import constants


class HubHandler(BaseHTTPRequestHandler):
    """Serves each directory under `server.root` as a repository of `lab` or `timm`. `gated` needs a token."""

    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.is_down:
            self.close_connection = True
            return None
        route, _, rest = urlparse(self.path).path.replace("/timm/", "/lab/").partition("/lab/")
        name, _, rest = rest.partition("/")
        directory = self.server.root / name
        if not name or not directory.is_dir():
            return self.send_reply(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        files = {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}
        if route.startswith("/api") and rest.startswith("tree"):
            tree = [
                {"type": "file", "path": n, "size": len(b), "oid": hashlib.sha1(b).hexdigest()}
                for n, b in files.items()
            ]
            return self.send_reply(200, json.dumps(tree).encode())
        if route.startswith("/api"):
            info = {"id": f"lab/{name}", "sha": self.server.commit, "siblings": [{"rfilename": n} for n in files]}
            return self.send_reply(200, json.dumps(info).encode())
        if name == "gated" and self.headers["Authorization"] != "Bearer granted":
            return self.send_reply(401, b"{}", {"X-Error-Code": "GatedRepo"})
        _, revision, filename = rest.split("/")
        headers = {"X-Repo-Commit": self.server.commit if revision == "main" else revision}
        if filename not in files:
            return self.send_reply(404, b"{}", headers | {"X-Error-Code": "EntryNotFound"})
        headers["ETag"] = f'"{hashlib.sha1(files[filename]).hexdigest()}"'
        headers["X-HF-Warning"] = "unauthenticated; You are sending unauthenticated requests."
        return self.send_reply(200, files[filename], headers)

    do_HEAD = do_GET

    def send_reply(self, status, body, headers=()):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serve_hub(root):
    """Yield the server. It logs `requests`, and drops every connection while `is_down`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.root, server.requests, server.is_down, server.commit = root, [], False, "a" * 40
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def connect_client(server, directory, monkeypatch):
    """Point this process's Hub client at `server`, with no token and an empty cache under `directory`."""
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(directory / "hub_cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(directory / "token"))
    monkeypatch.delenv("HF_TOKEN", raising=False)

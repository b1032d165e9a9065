"""Shared by the benchmarks of `serve`: a large gallery, a server process, and clients."""

import argparse
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import psutil

import vasr
from scripts import synthetic

WIDTH, CLIENT_COUNT = 512, 20
CHECKOUT = Path(__file__).resolve().parents[1]
TOKEN = "benchmark"


class BenchmarkGallery(NamedTuple):
    images: Path
    options: dict[str, Any]  # its backbone and cache


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--count", type=int, default=100_000, help="images in a new gallery")
    parser.add_argument("--directory", type=Path, help="keeps the gallery for later runs")
    return parser


@contextmanager
def open_benchmark_gallery(arguments: argparse.Namespace) -> Iterator[BenchmarkGallery]:
    """Yield small JPEGs, embedded by a random two-layer CLIP that has clip-b32's vector width."""
    with TemporaryDirectory() as scratch:
        directory = (arguments.directory or Path(scratch)).absolute()
        options: dict[str, Any] = {"backbone": directory / "backbone", "cache": directory / "cache"}
        if not (directory / "READY").exists():
            synthetic.write_random_clip(directory / "backbone", WIDTH)
            vasr.Gallery(synthetic.write_noise_images(directory / "images", arguments.count, (64, 64)), **options)
            (directory / "READY").touch()
        yield BenchmarkGallery(directory / "images", options)


class Client:
    """One connection. It uses `http.client`, which takes little of the CPU time that it shares with the server."""

    def __init__(self, port: int) -> None:
        self.connection = HTTPConnection("127.0.0.1", port, timeout=300)

    def send_request(self, path: str, body: Any = None) -> tuple[int, Any]:
        data = None if body is None else json.dumps(body).encode()
        self.connection.request("POST" if data else "GET", f"/api/{path}", data, {"Authorization": f"Bearer {TOKEN}"})
        response = self.connection.getresponse()
        content = response.read()
        return response.status, json.loads(content) if response.status < 500 else {}

    def close(self) -> None:
        self.connection.close()


class ServerProcess(AbstractContextManager["ServerProcess"]):
    """`vasr serve` from `checkout`, which listens and, with `wait`, has loaded its gallery."""

    def __init__(self, gallery: BenchmarkGallery, *flags: str, checkout: Path = CHECKOUT, wait: bool = True) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        flags += (f"--port={self.port}", *(f"--{key}={value}" for key, value in gallery.options.items()))
        self.process = psutil.Popen(
            [sys.executable, "-m", "vasr", "serve", str(gallery.images), *flags],
            cwd=checkout,
            env=os.environ | {"PYTHONPATH": str(checkout), "VASR_TOKEN": TOKEN},
            stdout=subprocess.DEVNULL,
        )
        self.url = f"http://127.0.0.1:{self.port}/token/{TOKEN}/"
        while not self._has_started(wait):
            if self.process.poll() is not None:
                raise SystemExit(f"The server of {checkout} exited with status {self.process.returncode}.")
            time.sleep(0.2)

    def _has_started(self, must_be_ready: bool) -> bool:
        with suppress(ConnectionError):
            return self.fetch_json("status")["ready"] or not must_be_ready
        return False

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def fetch_json(self, path: str, body: Any = None) -> Any:
        with closing(Client(self.port)) as client:
            status, content = client.send_request(path, body)
        if status != 200:
            raise RuntimeError(f"/api/{path} gave status {status}: {content}")
        return content

    def list_ids(self) -> dict[str, str]:
        """Return each image's id by its name."""
        offsets = range(0, self.fetch_json("status")["photos"], 1000)
        pages = (self.fetch_json(f"images?offset={offset}&limit=1000") for offset in offsets)
        return {image["image"]: image["id"] for page in pages for image in page["images"]}

    def get_cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def wait_until_idle(self) -> None:
        """Wait until the server's background work has paused for a second."""
        previous = -1.0
        while (current := self.get_cpu_seconds()) - previous > 0.03:
            previous = current
            time.sleep(1)

    def run_clients(self, send_query: Callable[[Client], None], seconds: float) -> np.ndarray:
        """Have each client repeat `send_query` for `seconds`. Return the seconds that each call took."""
        deadline = time.perf_counter() + seconds

        def run_client(_: int) -> list[float]:
            latencies = []
            with closing(Client(self.port)) as client:
                while (start := time.perf_counter()) < deadline:
                    send_query(client)
                    latencies.append(time.perf_counter() - start)
            return latencies

        with ThreadPoolExecutor(CLIENT_COUNT) as pool:
            return np.concatenate(list(pool.map(run_client, range(CLIENT_COUNT))))


def draw_queries(ids: list[str], count: int) -> list[dict[str, str]]:
    triples = np.random.default_rng(0).integers(len(ids), size=(count, 3)).tolist()
    return [{role: ids[index] for role, index in zip("abc", triple, strict=True)} for triple in triples]

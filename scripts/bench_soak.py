"""`vasr serve` under clients, changing files and `cache --prune`; then a kill -9 and a restart."""

import random
import shutil
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from embeddings.runtime.hashing import compute_digest
from scripts import harness, serving
from scripts.harness import print_metric

QUERY_COUNT = 200  # few enough that a deleted answer would soon be given again
MAX_DELAY_SECONDS = 5
CHANGE_INTERVAL_SECONDS, FEEDBACK_INTERVAL_SECONDS, PRUNE_INTERVAL_SECONDS = 0.5, 10, 45
MEMORY_SAMPLE_COUNT = 10


class Soak:
    def __init__(self, server: serving.ServerProcess, gallery: serving.BenchmarkGallery) -> None:
        self.server, self.gallery = server, gallery
        self.queries = serving.draw_queries(sorted(server.list_ids().values()), QUERY_COUNT)
        self.protected_ids = {image_id for query in self.queries for image_id in query.values()}
        self.recent_answers: deque[dict[str, Any]] = deque(maxlen=100)
        self.original_files: dict[Path, bytes] = {}
        self.deletion_times: dict[str, float] = {}  # by id
        self.added_ids: set[str] = set()
        self.verdicts: list[tuple[dict[str, str], str]] = []  # acknowledged queries and their confirmed answers
        self.stale_seconds = [0.0]  # since its deletion, for each answer that had been deleted
        self.events: deque[str] = deque()  # appending is thread-safe
        self._lock = threading.Lock()  # an image is either changed or protected

    def send_query(self, client: serving.Client) -> None:
        status, content = client.send_request("solve", random.choice(self.queries))
        self.events.append(f"Responses with status {status}")
        for answer in content.get("ranking", ()):
            if answer["id"] in self.deletion_times:
                self.stale_seconds.append(time.monotonic() - self.deletion_times[answer["id"]])
            if answer["id"] in self.added_ids:
                self.events.append("Answers that are added or replaced files")
        self.recent_answers.extend(content.get("ranking", ())[:1])

    def change_file(self) -> None:
        """Delete or overwrite a recent first answer, or move it, in two writes, with other bytes."""
        with self._lock:
            answer = random.choice(self.recent_answers) if self.recent_answers else None
            if not answer or answer["id"] in self.protected_ids or answer["id"] in self.deletion_times:
                return
            path, action = self.gallery.images / answer["image"], random.choice(["deleted", "replaced", "added"])
            data = path.read_bytes()
            self.original_files.setdefault(path, data)
            self.deletion_times[answer["id"]] = time.monotonic()
        if action != "replaced":
            path.unlink()
        if action != "deleted":
            data += random.randbytes(8)
            self.added_ids.add(compute_digest(data).hex())
            target = path if action == "replaced" else self.gallery.images / "added" / f"{answer['id']}.jpg"
            with target.open("wb", buffering=0) as file:
                file.write(data[: len(data) // 2])
                time.sleep(CHANGE_INTERVAL_SECONDS)
                file.write(data[len(data) // 2 :])
        self.events.append(f"Files {action}")

    def send_feedback(self) -> None:
        query = self.queries[len(self.verdicts) % QUERY_COUNT]
        answer = self.server.fetch_json("solve", query)["ranking"][-1]["id"]
        with self._lock:
            if answer in self.deletion_times:
                return
            self.protected_ids.add(answer)
        self.server.fetch_json("feedback", query | {"answer": answer, "correct": True})
        self.verdicts.append((query, answer))

    def prune_cache(self) -> None:
        harness.measure_command("cache", prune=True, cache=self.gallery.options["cache"])
        self.events.append("Runs of cache --prune")

    def print_memory(self) -> None:
        print_metric("Memory", self.server.process.memory_info().rss / 1e6, "MB")

    def run_load(self, seconds: float) -> None:
        stop_event = threading.Event()

        def repeat_task(run_task: Callable[[], None], interval_seconds: float) -> None:
            while not stop_event.wait(interval_seconds):
                run_task()

        with ThreadPoolExecutor(4) as pool:
            futures = [
                pool.submit(repeat_task, self.change_file, CHANGE_INTERVAL_SECONDS),
                pool.submit(repeat_task, self.send_feedback, FEEDBACK_INTERVAL_SECONDS),
                pool.submit(repeat_task, self.prune_cache, min(PRUNE_INTERVAL_SECONDS, seconds / 3)),
                pool.submit(repeat_task, self.print_memory, seconds / MEMORY_SAMPLE_COUNT),
            ]
            try:
                latencies = self.server.run_clients(self.send_query, seconds)
            finally:
                stop_event.set()
        for future in futures:
            future.result()
        for title, count in sorted(Counter(self.events).items()):
            print_metric(title, count)
        print_metric("95th percentile", 1000 * np.quantile(latencies, 0.95), "ms")
        print_metric("The longest that a deleted image was still answered", max(self.stale_seconds), "s")
        print_metric(f"  answers after {MAX_DELAY_SECONDS} s", sum(s >= MAX_DELAY_SECONDS for s in self.stale_seconds))

    def check_restart(self, server: serving.ServerProcess) -> None:
        expected = {compute_digest(path.read_bytes()).hex() for path in self.gallery.images.rglob("*.jpg")}
        print_metric("After kill -9: ids that differ from the files'", len(expected ^ set(server.list_ids().values())))
        rankings = [(server.fetch_json("solve", query)["ranking"], answer) for query, answer in self.verdicts]
        kept_count = sum(any(a["id"] == answer and a["correct"] for a in ranking) for ranking, answer in rankings)
        print_metric("  verdicts that still apply", kept_count, f"of {len(rankings)}")


def main() -> None:
    parser = serving.create_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    arguments = parser.parse_args()
    print(harness.describe_machine())
    with serving.open_benchmark_gallery(arguments) as gallery, TemporaryDirectory() as scratch:
        feedback_flag, soak = f"--feedback={scratch}/feedback.csv", None
        (gallery.images / "added").mkdir(exist_ok=True)
        try:
            with serving.ServerProcess(gallery, feedback_flag) as server:  # ends with SIGKILL
                soak = Soak(server, gallery)
                server.wait_until_idle()
                soak.run_load(arguments.seconds)
                soak.change_file()
                soak.send_feedback()
            with serving.ServerProcess(gallery, feedback_flag) as server:
                soak.check_restart(server)
        finally:
            for path, data in soak.original_files.items() if soak else ():
                path.write_bytes(data)
            shutil.rmtree(gallery.images / "added")


if __name__ == "__main__":
    main()

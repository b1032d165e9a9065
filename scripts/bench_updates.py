"""Updates of a large gallery: their cost, the agreement with a freshly opened gallery, and their delay in `serve`."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import vasr
from embeddings.cache.vectors import Cache
from embeddings.runtime.hashing import compute_digest
from scripts import harness, serving, synthetic
from scripts.harness import print_metric

ADDED_COUNT, QUERY_COUNT = 100, 100
TIMEOUT_SECONDS = 120


def open_cold(gallery: serving.BenchmarkGallery) -> vasr.Solver:
    """Open the gallery with only its vectors cached: no index, and no file's digest."""
    cache = Cache(gallery.options["cache"])
    cache.delete_indexes()
    cache.write_rows("DELETE FROM files", [()])
    start = time.perf_counter()
    solver = vasr.Solver(gallery.images, **gallery.options)
    assert solver.gallery and solver.gallery.snapshot.index
    print_metric(f"Opening {len(solver.gallery):,} images cold, with the index", time.perf_counter() - start, "s")
    return solver


def measure_updates(gallery: serving.BenchmarkGallery, added_directory: Path) -> None:
    paths = sorted(gallery.images.glob("*/*.jpg"))
    queries = [
        [paths[i] for i in triple] for triple in np.random.default_rng(0).integers(len(paths), size=(QUERY_COUNT, 3))
    ]
    solver = open_cold(gallery)
    assert solver.gallery
    print_metric("  and its first query", harness.time_call(solver.solve, *queries[0]), "s")
    synthetic.write_noise_images(added_directory, ADDED_COUNT, (64, 64), seed=1)
    vasr.embed(added_directory, **gallery.options)
    print_metric(f"Adding {ADDED_COUNT} embedded images", harness.time_call(solver.gallery.add, added_directory), "s")
    print_metric("  and the next query, which refits", harness.time_call(solver.solve, *queries[0]), "s")
    for path in sorted(added_directory.glob("*/*"))[:20]:
        if int(path.stem) % 2:
            path.unlink()
        else:
            path.write_bytes(path.read_bytes() + b"\0")
    print_metric("Refreshing after 10 deletions and 10 replacements", harness.time_call(solver.gallery.refresh), "s")
    fresh_solver = vasr.Solver(gallery.images, **gallery.options)  # trains another index
    updated, fresh = (each.solve_batch(queries, top=1).to_frame().image for each in (solver, fresh_solver))
    print_metric("The same first answer as a fresh gallery", (updated == fresh).sum(), f"of {QUERY_COUNT}")


def measure_delays(server: serving.ServerProcess, images: Path, added_directory: Path) -> None:
    """Delete one of a query's answers, add it with other bytes under another name, and then overwrite that."""
    (query,) = serving.draw_queries([image["id"] for image in server.fetch_json("images")["images"]], 1)

    def list_answers() -> list[str]:
        return [answer["id"] for answer in server.fetch_json("solve", query)["ranking"]]

    def print_delay(title: str, is_applied: Callable[[list[str]], bool]) -> None:
        start = time.perf_counter()
        while not is_applied(list_answers()):
            assert time.perf_counter() - start < TIMEOUT_SECONDS
            time.sleep(0.05)
        print_metric(f"{title} shows in the server's answers after", time.perf_counter() - start, "s")

    # The lowest ids are scored by every query, wherever their vectors lie, so their successors might not be answers.
    first = next(answer for answer in server.fetch_json("solve", query)["ranking"] if answer["id"] >= "4")
    original, added = images / first["image"], added_directory / "added.jpg"
    data = original.read_bytes()
    try:
        original.unlink()
        print_delay("A deleted file", lambda ids: first["id"] not in ids)
        for title in ("An added file", "A replaced file"):
            added.write_bytes(content := data + f"{title} {time.time()}".encode())  # the same pixels, not yet embedded
            print_delay(title, lambda ids, content=content: compute_digest(content).hex() in ids)  # type: ignore[misc]
    finally:
        original.write_bytes(data)


def main() -> None:
    arguments = serving.create_parser(__doc__).parse_args()
    print(harness.describe_machine())
    with serving.open_benchmark_gallery(arguments) as gallery:
        added_directory = gallery.images / "added"
        try:
            measure_updates(gallery, added_directory)
            with serving.ServerProcess(gallery) as server:
                measure_delays(server, gallery.images, added_directory)
        finally:
            shutil.rmtree(added_directory, ignore_errors=True)


if __name__ == "__main__":
    main()

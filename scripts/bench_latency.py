"""The default reasoner's time for one query on a large gallery, with and without cached encodings, and its memory."""

import statistics
import time

import numpy as np
import psutil

import vasr
from scripts import harness, serving
from scripts.harness import print_metric

QUERY_COUNT = 30


def main() -> None:
    arguments = serving.create_parser(__doc__).parse_args()
    print(harness.describe_machine())
    with serving.open_benchmark_gallery(arguments) as gallery:
        paths, rng = sorted(gallery.images.glob("*/*.jpg")), np.random.default_rng(0)
        solver = vasr.Solver(gallery.images, **gallery.options)
        assert solver.gallery

        def measure_queries(title: str) -> None:
            triples = rng.integers(len(paths), size=(QUERY_COUNT, 3))
            start = time.process_time()
            seconds = [harness.time_call(solver.solve, *(paths[index] for index in triple)) for triple in triples]
            print_metric(f"A query {title}, median", 1000 * statistics.median(seconds), "ms")
            print_metric("  mean CPU time", 1000 * (time.process_time() - start) / QUERY_COUNT, "ms")

        print_metric(f"The first query on {len(paths):,} images", harness.time_call(solver.solve, *paths[:3]), "s")
        measure_queries("with few encodings cached")
        seconds = harness.time_call(solver.precompute_snapshot, solver.gallery.snapshot, lambda: False)
        print_metric("Caching all encodings", seconds, "s")
        measure_queries("with all encodings cached")
        print_metric("Resident memory", psutil.Process().memory_info().rss / 1e9, "GB")


if __name__ == "__main__":
    main()

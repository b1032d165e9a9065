"""`solve` and `label` on a large gallery of cached vectors, from Python and from the shell."""

import argparse
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import vasr
from embeddings.cache import index
from scripts import harness, synthetic
from scripts.harness import print_metric

WIDTH, QUERIES = 512, 50


def generate_clustered_vectors(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return vectors that resemble a backbone's: a large mean, clusters, and axes of decreasing variance."""
    spread = (np.arange(1, WIDTH + 1) ** -0.5).astype(np.float32)
    centres = rng.standard_normal((2000, WIDTH), np.float32) * spread + 0.15
    return centres[rng.integers(len(centres), size=count)] + 0.6 * spread * rng.standard_normal(
        (count, WIDTH), np.float32
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--unstructured", action="store_true", help="Gaussian vectors, the hardest case for an index")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    count = arguments.count
    vectors = (
        rng.standard_normal((count, WIDTH), np.float32)
        if arguments.unstructured
        else generate_clustered_vectors(count, rng)
    )
    print(harness.describe_machine())
    with TemporaryDirectory() as scratch:
        options, names = synthetic.write_cached_images(Path(scratch), vectors)
        images = Path(scratch, "images")
        time.sleep(2)  # the cache trusts a file's signature only if the file is this old
        indices, unit = rng.integers(count, size=(QUERIES, 3)), index.normalize_rows(vectors)
        image_queries = [[images / names[i] for i in triple] for triple in indices]
        for label in ("for the first time", "again"):
            start = time.perf_counter()
            gallery = vasr.Gallery(images, **options)
            solver = vasr.Solver(gallery)
            a, b, c = image_queries[0]
            solver.solve(a, b, c)
            print_metric(f"Opening {len(gallery):,} files {label}, and one query", time.perf_counter() - start, "s")
        for title, term_lists in (
            ("images", image_queries[1:]),
            ("words", [["text:a", "text:b", c] for *_, c in image_queries]),
        ):
            times = [1000 * harness.time_call(solver.solve, *terms) for terms in term_lists]
            print_metric(
                f"A query with {title}, median", statistics.median(times), f"ms (slowest {max(times[1:]):.0f})"
            )
        a, b, c = unit[indices.T]
        queries = c + b - a
        exact = [{names[i] for i in np.argpartition(-row, 10)[:10]} for row in queries @ unit.T]
        approximate = [{gallery.names[row] for row in gallery.index.search(query[None], 10)[0]} for query in queries]
        print_metric(
            "  recall@10 against exact search",
            statistics.mean(len(e & f) / 10 for e, f in zip(exact, approximate, strict=True)),
        )

        sample_paths = [images / name for name in names[:7]]
        print_metric(
            "vasr solve with four candidates, from the shell",
            harness.measure_command("solve", *sample_paths, **options).seconds,
            "s",
        )
        for title, directory in (("1,000", sample_paths[0].parent), (f"{count:,}", images)):
            seconds = harness.measure_command("solve", *sample_paths[:3], gallery=directory, **options).seconds
            print_metric(f"  with a gallery of {title}", seconds, "s")
        facets = {"colour": ["black", "red", "blue"], "kind": ["shoe", "bag", "hat"]}
        seconds = harness.measure_function(
            "label", images, out=Path(scratch, "labels.csv"), facets=facets, **options
        ).seconds
        print_metric("vasr.label with two facets", seconds, "s")
        seconds = harness.measure_command("label", images, out=Path(scratch, "labels.csv"), **options).seconds
        print_metric("vasr label with proposed facets, from the shell", seconds, "s")


if __name__ == "__main__":
    main()

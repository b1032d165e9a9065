"""Benchmark matrices from image files.

    python -m scripts.bench_matrices pages TABLE…    accuracy on whole-grid images, beside that on the panels
    python -m scripts.bench_matrices commands TABLE  throughput, memory, the time from the shell, and error messages

TABLE is a CSV file with the columns `context`, `candidates` and `answer`, whose images are in `images/` beside it.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import vasr
from embeddings.images.decode import decode_image
from scripts.matrix_pages import PageStyle, draw_grid, draw_page, encode_page
from vasr.data.photos import samples


class Problem(NamedTuple):
    context: list[Image.Image]
    candidates: list[Image.Image]
    is_answer: list[bool]  # for each candidate; the answer may be listed twice


def iterate_problems(table: Path) -> Iterator[Problem]:
    with table.open() as file:
        for row in csv.DictReader(file):
            context, candidates = json.loads(row["context"]), json.loads(row["candidates"])
            images = [decode_image((table.parent / "images" / name).read_bytes()) for name in context + candidates]
            yield Problem(
                images[: len(context)], images[len(context) :], [name == row["answer"] for name in candidates]
            )


def draw_pages(problem: Problem, random: np.random.Generator) -> tuple[PageStyle, bytes, bytes]:
    """Return a random style, and the files of the whole grid and of a strip of one or two rows in that style."""
    style, count = PageStyle.sample(random), len(problem.candidates)
    strip_style = replace(style, is_screenshot=False, side=round(style.side * random.choice([1, 1, 0.8])))
    strip = draw_page(problem.candidates, count if random.random() < 0.5 or count % 2 else count // 2, strip_style)
    return style, draw_grid(problem.context, style), encode_page(strip, style)


def score_solution(problem: Problem, matrix: Any, candidates: Any) -> float:
    """Return 1 for the right answer, a share of it for a tie, and 0 if the matrix is refused or cut wrongly."""
    try:
        ranking = vasr.solve(matrix=matrix, candidates=candidates).ranking
    except vasr.UserError:
        return 0.0
    if len(ranking) != len(problem.candidates):
        return 0.0
    return float(np.mean([problem.is_answer[int(entry.image)] for entry in ranking if entry.score == ranking[0].score]))


def benchmark_pages(table: Path, seeds: list[int]) -> None:
    credits, by_rules = defaultdict(list), defaultdict(list)
    for index, problem in enumerate(iterate_problems(table)):
        credits["panels"].append(score_solution(problem, problem.context, problem.candidates))
        for seed in seeds:
            style, grid, strip = draw_pages(problem, np.random.default_rng([seed, index]))
            for name, candidates in (("grid and files", problem.candidates), ("grid and strip", strip)):
                credits[name].append(score_solution(problem, grid, candidates))
                by_rules[style.rules].append(credits[name][-1] - credits["panels"][-1])
    print(f"{table}, {len(credits['panels'])} matrices")
    print("  " + "; ".join(f"{name}: {np.mean(values):.1%}" for name, values in credits.items()))
    print("  points by rules: " + "; ".join(f"{name} {100 * np.mean(gaps):+.1f}" for name, gaps in by_rules.items()))


def benchmark_commands(table: Path, directory: Path) -> None:
    from scripts.harness import describe_machine, measure_command, measure_function, print_metric

    print(describe_machine())
    problem = next(iterate_problems(table))
    style = PageStyle(side=200, gap=20, quality=85)  # cells without rules take the longest to find
    grid, strip, blank, photo = (directory / name for name in ("grid.jpg", "strip.jpg", "blank.png", "photo.jpg"))
    grid.write_bytes(draw_grid(problem.context, style))
    strip.write_bytes(encode_page(draw_page(problem.candidates, 4, style), style))
    seconds = [measure_command("solve", "--matrix", grid, strip, out=directory / "out.png").seconds for _ in range(3)]
    print_metric("one matrix from the shell, with --out (median of 3)", float(np.median(seconds)), "s")

    header, *rows = table.read_text().splitlines()
    for factor in (1, 10):
        (repeated := directory / f"{factor}.csv").write_text("\n".join([header, *rows * factor]))
        options = {"reasoner": "objects", "images": table.parent / "images", "cache": directory / "cache"}
        measurement = measure_function("eval", repeated, **options)
        print_metric(f"eval of {factor * len(rows):,} matrices", factor * len(rows) / measurement.seconds, "matrices/s")
        print_metric("  peak memory", measurement.gigabytes, "GB")

    Image.new("RGB", (800, 600), "white").save(blank)
    Image.open(samples.find_sample_directory() / "coffee.png").convert("RGB").save(photo)
    for path in (blank, photo):
        command = [sys.executable, "-m", "vasr", "solve", "--matrix", str(path), str(strip)]
        process = subprocess.run(command, capture_output=True, text=True)
        print(f"exit status {process.returncode}: {process.stderr.strip()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=("pages", "commands"))
    parser.add_argument("tables", nargs="+", type=Path, metavar="TABLE")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="of the page styles; one page for each")
    arguments = parser.parse_args()
    for table in arguments.tables:
        if arguments.benchmark == "pages":
            benchmark_pages(table, arguments.seeds)
        else:
            with tempfile.TemporaryDirectory() as directory:
                benchmark_commands(table, Path(directory))


if __name__ == "__main__":
    main()

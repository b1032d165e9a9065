"""Measure the accuracy of `objects` on matrices, as given and after scaling and JPEG compression.

    python -m scripts.bench_objects TABLE… --raven 60

TABLE is as for `scripts.bench_matrices`. `--raven` is the number of I-RAVEN matrices generated for each configuration.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from random import Random

import cv2
import numpy as np

from reasoners.objects.solver import score_candidates
from scripts.bench_matrices import iterate_problems
from vasr.data.pixels import fit_image
from vasr.data.raven.drawing import draw_panels
from vasr.data.raven.layouts import CONFIGURATIONS
from vasr.data.raven.matrix import sample_matrix

JPEG_QUALITY = 75
Problem = tuple[list[np.ndarray], list[bool]]  # the context and the candidates, and whether each candidate is right


def scale_panel(panel: np.ndarray, scale: float) -> np.ndarray:
    return cv2.resize(panel, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def compress_panel(panel: np.ndarray, scale: float) -> np.ndarray:
    bgr = cv2.cvtColor(scale_panel(panel, scale), cv2.COLOR_RGB2BGR)
    _, file = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    return np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR_RGB))


def read_table(table: Path) -> Iterator[Problem]:
    for context, candidates, is_answer in iterate_problems(table):
        yield [np.asarray(image) for image in context + candidates], is_answer


def generate_raven(count: int) -> Iterator[Problem]:
    rng = Random(1)
    for configuration in CONFIGURATIONS.values():
        for _ in range(count):
            matrix = sample_matrix(configuration, rng, {})
            yield list(draw_panels(matrix)[..., None].repeat(3, -1)), [index == matrix.answer for index in range(8)]


def print_accuracies(name: str, problems: Iterator[Problem], variants: dict[str, Callable[..., np.ndarray]]) -> None:
    results = []
    for panels, is_answer in problems:
        cells = (np.stack([fit_image(degrade(panel)) for panel in panels]) for degrade in variants.values())
        results.append([is_answer[score_candidates(*np.split(x, [-len(is_answer)])).argmax()] for x in cells])
    for variant, accuracy in zip(variants, np.mean(results, axis=0), strict=True):
        print(f"{name}, {variant}: {accuracy:.1%} of {len(results)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", type=Path, nargs="*")
    parser.add_argument("--raven", type=int, default=0)
    parser.add_argument("--scales", type=float, nargs="*", default=[0.7, 2])
    arguments = parser.parse_args()
    variants: dict[str, Callable[..., np.ndarray]] = {"as given": np.asarray}
    variants |= {f"×{scale:g} JPEG": partial(compress_panel, scale=scale) for scale in arguments.scales}
    for table in arguments.tables:
        print_accuracies(str(table), read_table(table), variants)
    if arguments.raven:
        stored = {"at 80 px": partial(scale_panel, scale=0.5)}
        print_accuracies("I-RAVEN", generate_raven(arguments.raven), variants | stored)


if __name__ == "__main__":
    main()

"""The chart of the rule-omission study."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from vasr.core.files import write_image
from vasr.core.outputs import STUDY
from vasr.papers.results import SCALED_DOWN, CellResult

if TYPE_CHECKING:
    import pandas as pd

COLOURS = {"different": "#d1453b", "same": "#2f6fde"}
WIDTH, MARGIN_HEIGHT, ROW_HEIGHT = 8, 1.2, 0.34  # inches
DPI = 150


def draw_chart(path: Path, results: Sequence[CellResult]) -> None:
    """Draw each model's accuracy on `different` and on `same`: measured as dots, published as rings."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    points = _collect_points(results)
    names = points["name"].unique()
    figure = Figure(figsize=(WIDTH, MARGIN_HEIGHT + ROW_HEIGHT * len(names)), dpi=DPI, layout="constrained")
    axes = figure.subplots()
    span = points.groupby("y")["measured"].agg(["min", "max"]).dropna()
    axes.hlines(span.index, span["min"], span["max"], color="grey")
    for test, colour in COLOURS.items():
        group = points[points["test"] == test]
        axes.plot(group["measured"], group["y"], "o", color=colour, label=f"{test}, measured")
        axes.plot(group["published"], group["y"], "o", color=colour, ms=11, mfc="none", label=f"{test}, published")
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set(xlim=(-0.02, 1.02), ylim=(len(names) - 0.5, -0.5))
    scaled_down = any(result.status == SCALED_DOWN for result in results)
    axes.set_xlabel("Choice accuracy (measurements SCALED DOWN)" if scaled_down else "Choice accuracy")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="x", alpha=0.4)
    figure.legend(loc="outside upper center", ncols=2 * len(COLOURS), frameon=False)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    write_image(path, Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"), STUDY)


def _collect_points(results: Sequence[CellResult]) -> "pd.DataFrame":
    """Return the results to draw, with each one's line label `name`, line index `y` and `test` split."""
    import pandas as pd

    frame = pd.DataFrame(results)
    parts = frame["column"].str.partition(" ")  # as in "remove-1 same"
    points = frame.assign(name=frame["row"] + ", " + parts[0], test=parts[2])
    points = points[points["test"].isin(list(COLOURS))].dropna(subset=["published", "measured"], how="all")
    return points.assign(y=points["name"].factorize()[0]).astype({"published": float, "measured": float})

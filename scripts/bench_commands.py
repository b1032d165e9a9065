"""Time every command, from the shell and from Python, on small, typical and ten times larger inputs."""

import argparse
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

import vasr
from embeddings.images.source import TIMESTAMP_RESOLUTION_NS
from scripts import harness, synthetic
from vasr.core.files import write_csv

IMAGE_COUNT, ANALOGY_COUNT, MATRIX_COUNT = 4000, 15_000, 70_000  # typical sizes; I-RAVEN has that many matrices
QUERY_COUNT, OBJECT_MATRIX_COUNT = 400, 1400
SIZES = {"small": 0.05, "typical": 1, "large": 10}
RUNS = ("small-shell", "small-python", "typical-shell", "large-shell", "large-python")
# Distinct files for `pack`. Their hard links repeat too far apart for the store to deduplicate them.
ORIGINAL_COUNT = 7000


Call = tuple[str, tuple[Any, ...], dict[str, Any]]  # title, command and arguments, options


def make_call(title: str, *arguments: Any, **options: Any) -> Call:
    return title, (title.split()[0].rstrip(","), *arguments), options


def write_labelled_images(directory: Path, count: int) -> Path:
    """Write `count` noisy images and `labels.csv`. Each of three labels sets the colours of one horizontal band."""
    rng, rows = np.random.default_rng(0), []
    patterns = rng.integers(60, 196, size=(3, 6, 2, 8, 3))
    (directory / "images").mkdir(parents=True)
    for i, labels in enumerate(rng.integers((3, 4, 6), size=(count, 3))):
        pixels = np.concatenate(patterns[range(3), labels]) + rng.integers(-60, 60, size=(6, 8, 3))
        Image.fromarray(pixels.astype(np.uint8)).resize((320, 240)).save(directory / f"images/{i}.jpg")
        rows.append((f"images/{i}.jpg", *labels.tolist()))
    write_csv(directory / "labels.csv", pd.DataFrame(rows, columns=["path", "sky", "subject", "ground"]))
    time.sleep(TIMESTAMP_RESOLUTION_NS / 1e9)
    return directory


def iter_photo_calls(input_directory: Path, output_directory: Path, size: float) -> Iterator[Call]:
    """Yield the calls on a photo data set. The backbone has one random layer, so that its time is negligible."""
    dataset, backbone = input_directory / str(size), input_directory / "backbone"
    if not dataset.exists():
        write_labelled_images(dataset, round(IMAGE_COUNT * size))
        synthetic.write_random_backbone(backbone, embed_dim=768, depth=1, patch_size=16)
    data, run, cache = output_directory / "data", output_directory / "run", output_directory / "cache"
    options, query_images = {"backbone": backbone, "cache": cache}, [dataset / f"images/{i}.jpg" for i in range(3)]
    yield make_call("embed", dataset / "images", **options)
    yield make_call("embed, cached", dataset / "images", **options)
    yield make_call("build", dataset / "labels.csv", out=data, count=round(ANALOGY_COUNT * size), cache=cache)
    yield make_call("train relation", data, reasoner="relation", epochs=1, out=run, **options)
    yield make_call("eval a run", data, run=run, predictions=output_directory / "predictions.csv", cache=cache)
    yield make_call("eval direction", data, reasoner="direction", **options)
    yield make_call("compare", data, reasoners="supervised-arithmetic", epochs=1, **options)
    yield make_call("solve in a gallery", *query_images, gallery=dataset / "images", **options)
    yield make_call("audit", data, **options)
    yield make_call("report", run, out=output_directory / "report.html", cache=cache)
    exported, answers = output_directory / "exported", output_directory / "answers.csv"
    yield make_call("export", data, out=exported)
    write_csv(answers, pd.read_json(exported / "problems/manifest.jsonl", lines=True)[["id"]].assign(choice="A"))
    yield make_call("eval --answers", data, answers=answers, cache=cache)
    yield make_call("cache --prune", prune=True, cache=cache)
    if size == SIZES["small"]:  # it takes no input
        yield make_call("demo, two steps", max_steps=2, **options)


def iter_text_calls(input_directory: Path, output_directory: Path, size: float) -> Iterator[Call]:
    """Yield the calls that need a text tower. The backbone is a tiny random CLIP."""
    dataset, backbone, data = (
        input_directory / str(size),
        input_directory / "backbone",
        input_directory / f"{size}-data",
    )
    options: dict[str, Any] = {"backbone": backbone, "cache": input_directory / "cache"}
    gallery = dataset / "images"
    a, b, c = (gallery / f"{i}.jpg" for i in range(3))
    if not dataset.exists():
        write_labelled_images(dataset, round(IMAGE_COUNT * size))
        synthetic.write_random_clip(backbone, 512)
        vasr.build(dataset / "labels.csv", out=data, count=round(ANALOGY_COUNT * size), cache=options["cache"])
        vasr.solve(a, b, c, gallery=gallery, **options)  # caches the image and text vectors
    yield make_call("solve with facets", a, b, c, gallery=gallery, out=output_directory / "answer.png", **options)
    yield make_call(
        "solve with new words", f"text:a {output_directory.name}", "text:red", c, gallery=gallery, **options
    )
    yield make_call("solve --change", c, change="red", gallery=gallery, **options)
    queries = output_directory / "queries.csv"
    indices = np.random.default_rng(0).integers(round(IMAGE_COUNT * size), size=(round(QUERY_COUNT * size), 3))
    write_csv(queries, pd.DataFrame(indices, columns=["A_img", "B_img", "C_img"]).map("{}.jpg".format))
    yield make_call(
        "solve --queries", queries=queries, gallery=gallery, out=output_directory / "answers.csv", **options
    )
    yield make_call("eval by default", data, **options)
    yield make_call("label", gallery, out=output_directory / "labels.csv", **options)
    yield make_call("eval facets", data, reasoner="facets", **options)
    yield make_call("eval --gallery", data, reasoner="facets", gallery=True, **options)


def iter_perception_calls(input_directory: Path, output_directory: Path, size: float) -> Iterator[Call]:
    """Yield the calls of `pixel-induction`, on a tenth as many matrices as in `iter_panel_calls`."""
    store, files, run = input_directory / str(size), input_directory / "files", output_directory / "run"
    if not store.exists():
        vasr.generate("i-raven", count=round(MATRIX_COUNT * size / 70), out=store)
        vasr.generate("i-raven", count=1, out=files, format="raven")
    yield make_call("train pixel-induction", store, reasoner="pixel-induction", max_steps=20, out=run)
    yield make_call("eval pixel-induction", store, run=run)
    vasr.generate("i-raven", count=max(5, round(OBJECT_MATRIX_COUNT * size / 7)), out=output_directory / "store")
    yield make_call("eval objects", output_directory / "store", reasoner="objects")
    if size == SIZES["small"]:
        yield make_call("solve a matrix", min(files.glob("*/*.npz")), run=run, out=output_directory / "solved.png")


def iter_panel_calls(input_directory: Path, output_directory: Path, size: float) -> Iterator[Call]:
    count, files, store = (
        round(MATRIX_COUNT * size),
        input_directory / f"{size}/center_single",
        output_directory / "store",
    )
    yield make_call("generate", "a-type", count=count // 7, out=store)
    yield make_call("train on pixels", store, reasoner="candidates-only", max_steps=50, out=output_directory / "pixels")
    yield make_call("train on symbols", store, reasoner="induction", max_steps=50, out=output_directory / "symbols")
    yield make_call("eval on pixels", store, run=output_directory / "pixels")
    yield make_call("audit on pixels", store)
    yield make_call("report on symbols", output_directory / "symbols", out=output_directory / "report.html")
    shutil.rmtree(store)
    if not files.exists():
        vasr.generate("a-size", count=ORIGINAL_COUNT // 7, out=input_directory / "originals", format="raven")
        originals = sorted(input_directory.glob("originals/*/*.npz"))
        files.mkdir(parents=True)
        for i in range(count):
            os.link(originals[i % len(originals)], files / f"RAVEN_{i}_train.npz")
    yield make_call("pack", files.parent, out=output_directory / "packed")
    yield make_call(
        "reproduce",
        "a-i-raven",
        reasoners="candidates-only",
        seeds=1,
        budget=size / 100,
        out=output_directory / "papers",
    )


def main() -> None:
    groups = {
        "photos": iter_photo_calls,
        "words": iter_text_calls,
        "panels": iter_panel_calls,
        "perception": iter_perception_calls,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups)
    parser.add_argument("--scale", type=float, default=1, help="factor on the typical and the large input size")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=RUNS)
    arguments, measurements = parser.parse_args(), dict[str, dict[str, harness.Measurement]]()
    print(harness.describe_machine())
    help_seconds = min(harness.measure_python("-m", "vasr", "--help", parse=False).seconds for _ in range(5))
    harness.print_metric("vasr --help", help_seconds, "s")
    for group in arguments.only or groups:
        with TemporaryDirectory() as input_directory:
            for run in arguments.runs:
                name, interface = run.split("-")
                size = SIZES[name] * (1 if name == "small" else arguments.scale)
                measure_call = harness.measure_command if interface == "shell" else harness.measure_function
                with TemporaryDirectory() as output_directory:
                    calls = groups[group](Path(input_directory), Path(output_directory), size)
                    for title, positional, options in calls:
                        result = measurements.setdefault(title, {})[run] = measure_call(*positional, **options)
                        harness.print_metric(f"{title}, {run}", result.seconds, f"s in {result.gigabytes:.2f} GB")
    print(pd.DataFrame([_format_row(*item) for item in measurements.items()]).to_string(index=False, na_rep=""))


def _format_row(title: str, measurements: dict[str, harness.Measurement]) -> dict[str, str]:
    row = {"Seconds": title} | {run: f"{measurement.seconds:.1f}" for run, measurement in measurements.items()}
    if (typical := measurements.get("typical-shell")) and (large := measurements.get("large-shell")):
        row["Growth"] = f"{large.seconds / typical.seconds:.1f}×"
        row["Peak GB"] = f"{typical.gigabytes:.2f} → {large.gigabytes:.2f}"
    return row


if __name__ == "__main__":
    main()

"""`vasr export`."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from PIL import Image

from embeddings.images.decode import ImageDecodeError, decode_image
from embeddings.images.preview import resize_longer_side
from embeddings.images.source import ImageSource
from embeddings.runtime.atomic import translate_write_errors
from embeddings.runtime.errors import UserError
from embeddings.runtime.progress import create_progress_bar
from embeddings.runtime.threads import count_process_cores, prefetch_map
from vasr.core.config import DataConfig
from vasr.core.files import write_csv
from vasr.core.problems import Problems
from vasr.core.results import Result
from vasr.data import open_dataset
from vasr.data.base import Dataset
from vasr.engine.evaluation.answers.export_ids import LETTERS, ExportEntry, ExportIds
from vasr.engine.evaluation.answers.sheet import MAX_SIDE, draw_sheet, make_prompt

PROBLEMS_DIRECTORY, MANIFEST_FILE, KEY_FILE = "problems", "manifest.jsonl", "answer-key.csv"
MAX_IMAGE_SIDE = 1024
JPEG_QUALITY = 92
MAX_CACHED_IMAGES = 1024  # about half a megabyte each


class EncodedCell(NamedTuple):
    data: bytes  # of its exported file
    tile: Image.Image  # for sheets


@dataclass(frozen=True)
class ExportResult(Result):
    split: str
    problems: int
    manifest: str  # its directory holds everything to share, and no answer
    key: str
    notes: list[str]


def export(data: Any, *, out: str | Path, split: str | None = None, **options: Any) -> ExportResult:
    """Write a split's problems (by default `test`) for a vision-language model or for people.

    `out/problems` gets each problem as one labelled image and as separate images, and `manifest.jsonl` with the ids,
    the prompts and the paths. The answers go to `out/answer-key.csv`. Ids are hashes, and the problems and their
    candidates are shuffled, the same way every time. `eval(data, answers=…)` scores a table of ids and choices.
    """
    directory = Path(out).expanduser()
    if directory.is_file() or any(not path.name.startswith(".") for path in directory.glob("*")):
        raise UserError(f"--out {out} is not empty. Choose a new or empty directory.")
    dataset = open_dataset(data, DataConfig(**options))
    split = split or dataset.selected_split or "test"
    if (count := dataset.get_layout(split)[2]) > len(LETTERS):
        raise UserError(f"The problems have {count} candidates, expected at most {len(LETTERS)}, one for each letter.")
    problems = dataset.load_problems(split, ("images",))
    entries = ExportIds(problems).list_entries()

    with translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".", dir=directory) as staging:
            _write_problems(Path(staging, PROBLEMS_DIRECTORY), dataset, split, problems, entries)
            Path(staging, PROBLEMS_DIRECTORY).rename(directory / PROBLEMS_DIRECTORY)
    answers = problems.answer.tolist()
    key = [
        {
            "id": export_id,
            "answer": LETTERS[order.tolist().index(answers[row])] if answers[row] >= 0 else "",
            "source_id": problems.ids[row],
            **{tag: labels[row] for tag, labels in problems.tags.items()},
        }
        for export_id, row, order in entries
    ]
    write_csv(directory / KEY_FILE, key)
    manifest = directory / PROBLEMS_DIRECTORY / MANIFEST_FILE
    return ExportResult(split, len(problems), str(manifest), str(directory / KEY_FILE), list(dataset.notes))


def _write_problems(
    directory: Path, dataset: Dataset, split: str, problems: Problems, entries: list[ExportEntry]
) -> None:
    """Write the images and the manifest."""
    source, names = dataset.list_split_images(split) if problems.names else (None, ())
    task, prompt = problems.task, make_prompt(problems.task)
    # Every image is encoded again in one format, as its own format or metadata could single out the answer.
    suffix = ".jpg" if dataset.has_photos else ".png"
    for name in ("sheets", "images"):
        (directory / name).mkdir(parents=True)

    @lru_cache(MAX_CACHED_IMAGES)  # an image is in many problems
    def load_cell(cell: int) -> EncodedCell:
        if source is None:  # a panel of a store
            image = Image.fromarray(problems.cells.gather_rows(torch.tensor([cell]))[0].numpy())
        else:
            image = _load_image(source, names[cell])
        return EncodedCell(_encode_image(image, suffix), resize_longer_side(image, min(MAX_SIDE, max(image.size))))

    def write_file(stem: str, data: bytes) -> str:
        (directory / f"{stem}{suffix}").write_bytes(data)
        return f"{stem}{suffix}"

    def write_problem(entry: ExportEntry) -> dict[str, Any]:
        export_id, row, order = entry
        context = list(map(load_cell, problems.context[row].tolist()))
        candidates = list(map(load_cell, problems.candidates[row][order].tolist()))
        sheet = draw_sheet([cell.tile for cell in context], [cell.tile for cell in candidates], task)
        stem = f"images/{export_id}"
        return {
            "id": export_id,
            "image": write_file(f"sheets/{export_id}", _encode_image(sheet, suffix)),
            "prompt": prompt,
            "rows": task.rows,
            "columns": task.columns,
            "context": [write_file(f"{stem}-context-{i}", cell.data) for i, cell in enumerate(context, 1)],
            "letters": list(LETTERS[: task.candidates]),
            "candidates": [write_file(f"{stem}-{LETTERS[i]}", cell.data) for i, cell in enumerate(candidates)],
        }

    thread_count = count_process_cores()
    with ThreadPoolExecutor(thread_count) as pool, (directory / MANIFEST_FILE).open("w", encoding="utf-8") as manifest:
        records = prefetch_map(pool, write_problem, entries, 2 * thread_count)
        for record in create_progress_bar("Exporting", len(entries), "problems", records):
            manifest.write(json.dumps(record) + "\n")


def _encode_image(image: Image.Image, suffix: str) -> bytes:
    file = io.BytesIO()
    image.save(file, Image.registered_extensions()[suffix], quality=JPEG_QUALITY, subsampling=0, compress_level=3)
    return file.getvalue()


def _load_image(source: ImageSource, name: str) -> Image.Image:
    """Return an image without its metadata, and at most `MAX_IMAGE_SIDE` pixels long."""
    try:
        image = decode_image(source.read_file(name), MAX_IMAGE_SIDE // 2)
    except ImageDecodeError as error:
        raise UserError(f"Cannot export {name}: {error}. Restore it, or delete the rows that use it.") from error
    return resize_longer_side(image, min(MAX_IMAGE_SIDE, max(image.size)))

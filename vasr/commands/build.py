"""`vasr build`."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from embeddings.cache.vectors import Cache
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import compute_digest
from vasr.core.files import format_path_cell, write_csv, write_json
from vasr.core.output_directory import replace_outputs
from vasr.core.outputs import DATASET, WRITE_ONCE
from vasr.core.results import Result
from vasr.data.photos.labels import BUILT_LABELS, Labels, read_labels
from vasr.data.photos.layout import METADATA_FILE
from vasr.data.photos.split_analogies import AnalogyTables, sample_split_analogies
from vasr.data.photos.splitting import SPLITS, check_groups_match_splits, drop_copies

FORMAT = 1
MIN_COUNT, MAX_COUNT = 15, 5_000_000
HEADER = ("A_img", "B_img", "C_img", "D_img", "candidates", "label", "different_key")
TABLES = (*(f"{split}.csv" for split in SPLITS), BUILT_LABELS)


@dataclass(frozen=True)
class BuildResult(Result):
    out: str
    problems: dict[str, int]  # by split
    images: dict[str, int]
    attributes: list[str]  # those that change from A to B in some analogy
    shares: dict[str, float]  # for each attribute, the fraction of the analogies in which it changes
    notes: list[str]

    def _list_rows(self) -> list[dict[str, Any]]:
        return [{"split": split, "problems": n, "images": self.images[split]} for split, n in self.problems.items()]


def build(
    labels: Any,
    *,
    out: str | Path,
    count: int = 15_000,
    distractors: str = "difficult",
    columns: Sequence[str] | None = None,
    group_by: str | None = None,
    images: Any = None,
    seed: int = 0,
    cache: str | Path | None = None,
) -> BuildResult:
    """Make `count` analogies (12 : 1 : 2 for train, dev and test) from labelled images, none in two splits.

    `labels` is a table, a DataFrame, or a directory of subdirectories named by label. Rows with equal values
    in the column `group_by` stay in one split. Its default is the column `group` of a table that `label` wrote.
    """
    if distractors not in ("difficult", "random"):
        raise UserError(f"--distractors must be difficult or random, got {distractors!r}.")
    if seed < 0:
        raise UserError(f"--seed must be 0 or above, got {seed}.")
    if not MIN_COUNT <= count <= MAX_COUNT:
        raise UserError(f"--count must be between {MIN_COUNT} and {MAX_COUNT:,}, got {count:,}.")
    out = Path(out)
    fifteenth = count // 15
    requested_counts = {"train": count - 3 * fifteenth, "dev": fifteenth, "test": 2 * fifteenth}
    with replace_outputs(out, (*TABLES, METADATA_FILE), DATASET) as staging:
        all_labels = read_labels(labels, images, list(columns or ()), group_by)
        if group_by is not None:
            check_groups_match_splits(all_labels, group_by)
        distinct_labels, copy_groups = drop_copies(all_labels, Cache(cache))
        notes = []
        if copy_count := len(all_labels.names) - len(distinct_labels.names):
            notes.append(
                f"{copy_count:,} copies of other images (equal, resized, recompressed or brightened) were left out."
            )
        rng = np.random.default_rng(seed)
        tables, image_counts = sample_split_analogies(
            distinct_labels, copy_groups, requested_counts, distractors == "difficult", group_by, rng, notes
        )
        settings = {"distractors": distractors, "seed": seed, "model_labelled": distinct_labels.model_labelled}
        _write_dataset(out, staging, distinct_labels, tables, settings)

    if distinct_labels.model_labelled:
        notes.append("The labels are a model's, so scores on these analogies measure agreement with that model.")
    problems = {split: len(rows) for split, (rows, _) in tables.items()}
    for split, n in problems.items():
        if n < requested_counts[split]:
            notes.append(f"The labels gave {n:,} distinct {split} analogies, not {requested_counts[split]:,}.")
    if len(distinct_labels.attributes) == 1:
        notes.append(
            "With one kind of label, the answer is the candidate labelled like B. A second kind makes real analogies."
        )
    counts = np.bincount(np.concatenate([changed for _, changed in tables.values()])).tolist()
    fractions = {distinct_labels.attributes[attribute]: n / sum(counts) for attribute, n in enumerate(counts) if n}
    return BuildResult(str(out), problems, image_counts, list(fractions), fractions, notes)


def _write_dataset(out: Path, staging: Path, labels: Labels, tables: AnalogyTables, settings: dict[str, Any]) -> None:
    root, names = (Path(labels.source.root), labels.names) if labels.source.root else _save_images(out, labels)
    metadata = {"format": FORMAT, "images": Path(os.path.relpath(root.resolve(), out.resolve())).as_posix(), **settings}
    write_json(staging / METADATA_FILE, metadata)

    cells = np.array(list(map(format_path_cell, names)), object)
    quoted = np.array([json.dumps(name, ensure_ascii=False) for name in names], object)
    for split, (rows, changed) in tables.items():
        terms, candidates = np.hsplit(rows, 2)
        lists = [f"[{', '.join(row)}]" for row in quoted[candidates].tolist()]
        answers = (candidates == terms[:, 3:]).argmax(1)
        columns = [*cells[terms].T, lists, answers, np.array(labels.attributes, object)[changed]]
        write_csv(staging / f"{split}.csv", dict(zip(HEADER, columns, strict=True)), WRITE_ONCE)
    label_columns = (
        np.array([*label_names, ""], object)[codes]
        for label_names, codes in zip(labels.label_names, labels.codes.T, strict=True)
    )
    write_csv(
        staging / BUILT_LABELS, {"path": cells} | dict(zip(labels.attributes, label_columns, strict=True)), WRITE_ONCE
    )


def _save_images(out: Path, labels: Labels) -> tuple[Path, list[str]]:
    """Write images that were given in memory to files named by their content. Return the directory and the names."""
    names = []
    for name in labels.names:
        data = labels.source.read_file(name)
        names.append(compute_digest(data).hex() + (".ppm" if data.startswith(b"P6") else ""))
        with WRITE_ONCE.write_atomically(out / "images" / names[-1], sync=False) as temporary:
            temporary.write_bytes(data)
    return out / "images", names

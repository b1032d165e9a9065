"""Measure the cells of KiVA's tables. Nothing is trained, so they need no jobs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from embeddings.runtime.errors import UserError
from vasr.core.config import DataConfig
from vasr.core.metrics import compute_correctness
from vasr.data.photos.kiva import DOMAINS, KivaDataset
from vasr.engine.evaluation.evaluator import SplitEvaluator
from vasr.engine.registry import check_reasoner_on_dataset, require_training_free
from vasr.papers.results import MEASURED, SCALED_DOWN, Measurement, TableMeasurements

BACKBONE = "dinov2-s"
REASONERS = ("correspondence", "direction", "arithmetic", "avoid-c")
SIZES = {"KiVA": 700, "KiVA-adults": 1450}  # by level, in the order of the study's tables
DEV_TRIAL_COUNTS = {"KiVA": 10, "KiVA-adults": 5}  # `correspondence` was tuned on the first trials of each change
DOWNLOAD_ADVICE = "For KiVA, clone https://github.com/ey242/KiVA, and give its directory with --data."


def find_kiva(root: Path | None, config: DataConfig) -> KivaDataset | None:
    """Return the KiVA data set in `root`, or in its subdirectory `KiVA`."""
    if root is None or not root.is_dir():
        return None
    config = replace(config, backbone=config.backbone or BACKBONE)
    directories = [root, *(entry for entry in root.iterdir() if entry.name.lower() == "kiva")]
    for dataset in filter(None, (KivaDataset.recognise(directory, config) for directory in directories)):
        dataset.source = str(root)
        return dataset
    return None


def measure_kiva(dataset: KivaDataset, reasoners: Sequence[str], dry_run: bool) -> list[TableMeasurements]:
    """Return the measurements of each level's table. With `dry_run`, only check `reasoners`, and return none."""
    for name in reasoners:
        require_training_free(name, check_reasoner_on_dataset(name, dataset, "test"))
    analogies = dataset.load_analogies("test")
    files = [Path(dataset.images.root, analogies.names[index]) for index in analogies.cells[:, 0]]
    levels, domains = (np.array([file.parents[depth].name for file in files]) for depth in (1, 0))
    trials = np.array([_parse_trial_number(file) for file in files])
    column_masks = {domain: domains == domain for domain in DOMAINS} | {"All": np.ones(len(files), bool)}

    tables: dict[str, TableMeasurements] = {level: {} for level in SIZES}
    for name in () if dry_run else reasoners:
        scored = SplitEvaluator(dataset, "test").score_training_free(name)
        correctness = compute_correctness(scored.scores, scored.problems)
        for level, measurements in tables.items():
            in_level = levels == level
            status = MEASURED if in_level.sum() >= SIZES[level] else SCALED_DOWN
            row_masks = {name: in_level, f"{name}, outside dev": in_level & (trials >= DEV_TRIAL_COUNTS[level])}
            measurements |= {
                label: {
                    column: Measurement([float(values.mean())], status)
                    for column, column_mask in column_masks.items()
                    if len(values := correctness[row_mask & column_mask])
                }
                for label, row_mask in row_masks.items()
                if row_mask.any()
            }
    return list(tables.values())


def _parse_trial_number(file: Path) -> int:
    number = file.name.partition("_train")[0].rpartition("_")[2]
    if not number.isdecimal():
        raise UserError(f"{file} has no trial number, expected a name like CHANGE_TRIAL_ROLE.png. Restore its name.")
    return int(number)

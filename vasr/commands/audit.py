"""`vasr audit`: find defects of a data set that would inflate scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from embeddings.runtime.errors import UserError
from vasr.core import distributed
from vasr.core.config import DataConfig, TrainConfig
from vasr.core.intervals import compute_accuracy_interval
from vasr.core.metrics import compute_correctness
from vasr.core.problems import Problems
from vasr.core.results import Result
from vasr.data import open_dataset
from vasr.data.base import Dataset
from vasr.engine.registry import build_reasoner, create_reasoner, find_reasoner
from vasr.engine.scoring.batches import score_problems
from vasr.engine.splits import audit_checks
from vasr.engine.splits.audit_checks import Finding
from vasr.engine.splits.holdout import make_training_splits
from vasr.engine.training.fit import fit_reasoner

STRICT_Z = 3.3  # a false positive rate of 1 in 2,000
MAX_PROBE_PROBLEMS = 100_000  # that a probe trains on, summed over its epochs


@dataclass(frozen=True)
class Shortcut:
    """A reasoner that lacks a required input. It may close `allowed_fraction` of the gap from chance to 100%."""

    reasoner: str
    option: dict[str, Any]
    allowed_fraction: float
    advice: str


ONE_IMAGE_ADVICE = "Above chance is usual. If it nears the reasoners, add distractors that are as {} as the answer is."
SHORTCUTS = {
    "candidates-only": Shortcut(
        "candidates-only", {}, 0.04,
        "It should be at chance. If not, the answer stands out by itself: draw the distractors from the same "
        "images as the answers, as `vasr build` does.",
    ),
    "nearest-b": Shortcut("nearest-b", {}, 0.75, ONE_IMAGE_ADVICE.format("like B")),
    "nearest-c": Shortcut("nearest-c", {}, 0.75, ONE_IMAGE_ADVICE.format("like C")),
    "farthest-a": Shortcut("farthest-a", {}, 0.75, ONE_IMAGE_ADVICE.format("unlike A")),
    "A only": Shortcut("relation", {"see": "a", "members": 1}, 0.75, ONE_IMAGE_ADVICE.format("like or unlike A")),
    "B and C only": Shortcut(
        "relation", {"see": "bc", "members": 1}, 1.0,
        "High is usual, as the answer shares one label with B and one with C. Report it beside your reasoner: "
        "only the gain over it shows that the change from A to B is used.",
    ),
}  # fmt: skip


@dataclass(frozen=True)
class ShortcutScore:
    name: str
    accuracy: float
    ci95: tuple[float, float]
    advice: str


@dataclass(frozen=True)
class AuditResult(Result):
    findings: list[Finding]  # empty for clean data
    probes: list[ShortcutScore]
    split: str | None  # that the probes were scored on
    chance: float
    notes: list[str]
    backbone: str | None

    def _list_rows(self) -> list[dict[str, Any]]:
        probes = [
            {"kind": "probe", "what": probe.name, "accuracy": probe.accuracy, "ci95": probe.ci95}
            for probe in self.probes
        ]
        findings = [
            {"kind": finding.kind, "what": finding.what, "accuracy": None, "ci95": None} for finding in self.findings
        ]
        return findings + probes


def audit(data: Any, **options: Any) -> AuditResult:
    """Look for leaks between splits, repeated problems, a skewed answer position and shortcuts."""
    dataset = open_dataset(data, DataConfig(**options))
    splits = {name: dataset.load_problems(name) for name in ("train", "dev", "test") if dataset.has_split(name)}
    if not splits:
        raise UserError(f"{dataset.source} has no train, dev or test split. Give the data set's directory.")
    notes = list(dataset.notes)
    findings = [*audit_checks.find_repeats(splits), *audit_checks.find_skewed_positions(splits)]
    if next(iter(splits.values())).has_image_hashes:
        findings += audit_checks.find_shared_images(splits)
        if dataset.config.embeddings is None or dataset.config.images is not None:
            findings += audit_checks.find_near_duplicates(dataset, splits)
        else:
            notes.append("Only vectors were given, so near-duplicates were not checked. Give --images.")

    split = next((name for name in ("test", "dev") if name in splits and (splits[name].answer >= 0).all()), None)
    chance = 1 / next(iter(splits.values())).task.candidates
    probes = []
    for name, shortcut in SHORTCUTS.items():
        correctness = _score_shortcut(shortcut, dataset, splits, split) if split else None
        if split is None or correctness is None:
            continue
        problem_count, accuracy, hashes = len(correctness), float(correctness.mean()), splits[split].content_hashes
        probes.append(ShortcutScore(name, accuracy, compute_accuracy_interval(correctness, hashes), shortcut.advice))
        if compute_accuracy_interval(correctness, hashes, STRICT_Z)[0] > chance + shortcut.allowed_fraction * (
            1 - chance
        ):
            message = f"{name} scores {accuracy:.1%} on {split}, where chance is {chance:.1%}."
            findings.append(Finding("shortcut", message, problem_count, [name], shortcut.advice))
    if split is None:
        notes.append("No dev or test split has answers, so shortcuts were not checked.")
    features = next(iter(splits.values())).features
    return AuditResult(findings, probes, split, chance, notes, features.backbone.name if features else None)


def _score_shortcut(shortcut: Shortcut, dataset: Dataset, splits: dict[str, Problems], split: str) -> np.ndarray | None:
    """Return the correctness [problem_count] on `split`, or None if the shortcut does not apply to this data."""
    problems, train = splits[split], splits.get("train")
    if problems.task.cell not in find_reasoner(shortcut.reasoner).reads or (
        shortcut.option and problems.task.panels != 4
    ):
        return None
    device = distributed.get_device(dataset.config.device)
    reasoner = create_reasoner(shortcut.reasoner, problems.task, shortcut.option)
    if reasoner.trainable:
        if train is None:
            return None
        training_splits = make_training_splits(dataset, train, splits.get("dev"), "random")
        train, dev = (
            training_splits.train.select_evenly_spaced(MAX_PROBE_PROBLEMS),
            training_splits.dev.select_evenly_spaced(MAX_PROBE_PROBLEMS // 50),
        )
        config = TrainConfig(
            shortcut.reasoner,
            option=shortcut.option,
            epochs=min(MAX_PROBE_PROBLEMS // len(train), 3 * reasoner.recipe.epochs),
        )
        reasoner = build_reasoner(config, train.task, len(train))
        fit_reasoner(config, reasoner, train, dev, device)
    return compute_correctness(score_problems(reasoner, problems.to(device), device), problems)

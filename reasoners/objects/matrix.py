"""The rule search over one matrix of drawings."""

from typing import NamedTuple

import numpy as np

from reasoners.objects.decomposition import separate_objects
from reasoners.objects.foreground import extract_foreground
from reasoners.objects.groups import ALL, find_groups, find_uniform_groups
from reasoners.objects.inference import Inference, infer_rules
from reasoners.objects.ink import CHANGING, WHOLE, measure_ink
from reasoners.objects.measures import measure_groups
from reasoners.objects.positions import measure_positions
from reasoners.objects.scene import Scene, build_scene

SATURATION = 15.0  # in nats; one wrong or missing object breaks many rules of its group, so their sum is compressed
MAX_ABSENCE_PENALTY = 8.0  # of a group that a candidate lacks, which is one fault
PART_WEIGHT = 0.6  # of a part of the ink, and of a mixed group other than ALL
REDUNDANT_WEIGHT = 0.4  # of a group that groups of alike objects describe better
INK_PRECEDENCE = 0.75  # the weight that objects lose if an operation on ink determines the whole panel


class MatrixAnalysis(NamedTuple):
    scene: Scene
    groups: dict[str, np.ndarray]
    inferences: list[Inference]
    scores: np.ndarray  # [k]: each candidate's log-likelihood, relative to one that fits every rule


def analyse_matrix(context: np.ndarray, candidates: np.ndarray) -> MatrixAnalysis:
    """Segment the uint8 RGB panels, infer the rules of `context`, and test `candidates` against them."""
    foreground = extract_foreground([*context, *candidates], len(context))
    scene = separate_objects(build_scene(foreground, len(context)), foreground)
    groups = find_groups(scene)
    attributes = [
        *measure_groups(scene, groups),
        *measure_positions(scene, groups),
        *measure_ink(foreground, len(context)),
    ]
    inferences = [infer_rules(batch) for batch in attributes]
    return MatrixAnalysis(scene, groups, inferences, _combine_penalties(scene, groups, inferences))


def _combine_penalties(scene: Scene, groups: dict[str, np.ndarray], inferences: list[Inference]) -> np.ndarray:
    """Return `MatrixAnalysis.scores`: minus a weighted sum of each group's compressed penalty."""
    penalties: dict[str, np.ndarray] = {}
    for inference in inferences:
        for (_, name), penalty in zip(inference.names, inference.penalties, strict=True):
            penalties[name] = penalties.get(name, 0) + penalty
    object_weight = 1 - INK_PRECEDENCE * _get_operation_posterior(inferences) ** 2
    group_weights = _weigh_groups(scene, groups)
    scores = np.zeros(scene.panel_count - scene.context_count)
    for name, penalty in penalties.items():
        if name in groups and name != ALL:
            counts = np.bincount(scene.panel[groups[name]], minlength=scene.panel_count)[scene.context_count :]
            penalty = np.where(counts, penalty, penalty.clip(max=MAX_ABSENCE_PENALTY))
        weight = object_weight * group_weights[name] if name in groups else 1 if name == WHOLE else PART_WEIGHT
        scores -= weight * SATURATION * np.log1p(penalty / SATURATION)
    return scores


def _weigh_groups(scene: Scene, groups: dict[str, np.ndarray]) -> dict[str, float]:
    """Return each group's weight. It is 1 for ALL and each largest group of alike objects, and less for others."""
    masks = {name: mask[scene.in_context] for name, mask in groups.items()}
    uniform = find_uniform_groups(scene, groups)
    weights = {}
    for name, mask in masks.items():
        others = [masks[other] for other in uniform if other != name]
        if name in uniform:
            weights[name] = REDUNDANT_WEIGHT if any((other >= mask).all() for other in others) else 1.0
        elif name == ALL:
            weights[name] = 1.0
        else:
            weights[name] = REDUNDANT_WEIGHT if others else PART_WEIGHT
    return weights


def _get_operation_posterior(inferences: list[Inference]) -> float:
    """Return the posterior that a set operation or a transform gives the ink of the whole panel."""
    return max(
        posterior[inference.equality_count :].sum()
        for inference in inferences
        for name, posterior in zip(inference.names, inference.posterior, strict=True)
        if name in (("ink", WHOLE), ("ink", CHANGING))
    )

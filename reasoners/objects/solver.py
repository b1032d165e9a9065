"""The entry points of `objects` on NumPy arrays. They import no torch.

Each takes the 3 or 8 context panels in reading order and the k candidates, as uint8 RGB [count, side, side, 3].
"""

from typing import NamedTuple

import cv2
import numpy as np

from reasoners.objects.analogy.inference import Analogy
from reasoners.objects.explanation import Rule, describe_rules
from reasoners.objects.foreground import SIDE, SQUARE_3, SQUARE_5, extract_foreground
from reasoners.objects.grid import list_lines
from reasoners.objects.matrix import MatrixAnalysis, analyse_matrix

MAX_FLAT_RANGE = 6  # grey levels among neighbouring pixels of a flat fill
MAX_SHADING = 0.4  # of a drawing's ink
ATTRIBUTE_WEIGHT = 8.0  # of the attribute rules on a 2×2 drawing that no matched change of objects explains
PENALTY_UNIT = 8.0  # in nats


class ObjectSolution(NamedTuple):
    scores: np.ndarray  # [k] log-likelihoods; none depends on another candidate
    rules: list[Rule]  # those that the best candidate satisfies
    outlines: list[list[np.ndarray]]  # for each context panel and candidate, each object's (x, y) [n, 2] in pixels


class _Search(NamedTuple):
    """The models of one problem. A 3×3 grid has no `analogy`, and a 2×2 grid rarely has an `analysis`."""

    scores: np.ndarray
    analogy: Analogy | None
    analysis: MatrixAnalysis | None


def _measure_shading(context: np.ndarray) -> float:
    """Return the fraction of the ink of `context` that is neither a line nor a flat fill."""
    foreground = extract_foreground(list(context), len(context))
    is_inside = cv2.erode(np.vstack(list(foreground.margin)), SQUARE_5) > 128
    ranges = cv2.morphologyEx(np.vstack(list(foreground.contrast)), cv2.MORPH_GRADIENT, SQUARE_3)
    return float((is_inside & (ranges > MAX_FLAT_RANGE)).sum() / (1 + (foreground.margin > 128).sum()))


def _search_rules(context: np.ndarray, candidates: np.ndarray) -> _Search:
    if len(context) != 3:
        analysis = analyse_matrix(context, candidates)
        return _Search(analysis.scores, None, analysis)
    analogy = Analogy(*context)
    scores = np.array([analogy.score_candidate(candidate) for candidate in candidates])
    if analogy.is_explained or _measure_shading(context) > MAX_SHADING:
        return _Search(scores, analogy, None)
    analysis = analyse_matrix(context, candidates)
    return _Search(scores - ATTRIBUTE_WEIGHT * np.log1p(-analysis.scores / PENALTY_UNIT), analogy, analysis)


def score_candidates(context: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return `ObjectSolution.scores`."""
    return _search_rules(context, candidates).scores


def solve_problem(context: np.ndarray, candidates: np.ndarray) -> ObjectSolution:
    """Score the candidates, and explain the best one."""
    scores, analogy, analysis = _search_rules(context, candidates)
    best = int(scores.argmax())
    if analysis:
        scene, scale = analysis.scene, context.shape[1] / SIDE
        contours = [cv2.approxPolyDP(contour, 0.5, closed=True)[:, 0] * scale for contour in scene.contours]
        outlines = [[contours[i] for i in np.flatnonzero(scene.panel == panel)] for panel in range(scene.panel_count)]
        return ObjectSolution(scores, describe_rules(analysis, best), outlines)
    assert analogy
    lines = list_lines(2, "column" if analogy.is_column_change(candidates[best]) else "row")
    rules = [Rule(text[0].upper() + text[1:], lines) for text in analogy.describe_change(candidates[best])]
    panels = [analogy.list_outlines(candidate) for candidate in candidates]
    return ObjectSolution(scores, rules, panels[best][:3] + [outlines[3] for outlines in panels])

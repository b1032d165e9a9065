"""Learning from corrections by least squares on the images' cells, for any reasoner that reads vectors.

A confirmed analogy A : B :: C : D implies A − B − C + D = 0, and in each facet either A = B and C = D, or A = C and
B = D. `compute_cell_offsets` returns the smallest offsets that approximately satisfy these constraints. Only images
that occur in a confirmed analogy get an offset, so all other queries and galleries keep their scores.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from reasoners.vector.facet_encoder import FacetEncoder

ANALOGY_CONSTRAINT = ((1.0, -1.0, -1.0, 1.0),)  # coefficients of A, B, C and D
KEPT_CONSTRAINTS = ((1.0, -1.0, 0.0, 0.0), (0.0, 0.0, 1.0, -1.0))
CHANGED_CONSTRAINTS = ((1.0, 0.0, -1.0, 0.0), (0.0, 1.0, 0.0, -1.0))
CELL_PENALTY, FACET_PENALTY = 0.5, 0.3  # on the squared offsets, relative to a constraint's squared residual
SHARPNESS = 5.0  # of the choice between KEPT_CONSTRAINTS and CHANGED_CONSTRAINTS
DECODER_PENALTY = 0.002  # for each reference image
ITERATION_COUNT = 20
EPSILON = 1e-20


class Correction(NamedTuple):
    """A user's verdict on one answer. The first four fields identify images, for example by content hash."""

    a: Hashable
    b: Hashable
    c: Hashable
    answer: Hashable
    correct: bool


class CorrectionIndex:
    """The latest verdict on each answer to each query. (a, b, c) and (a, c, b) are the same query."""

    def __init__(self, corrections: Iterable[Correction] = ()) -> None:
        self._by_query: dict[Hashable, dict[Hashable, Correction]] = {}
        for correction in corrections:
            self.add_correction(correction)

    def add_correction(self, correction: Correction) -> None:
        a, b, c, answer, _ = correction
        self._by_query.setdefault((a, frozenset((b, c))), {})[answer] = correction

    def get_verdicts(self, a: Hashable, b: Hashable, c: Hashable) -> dict[Hashable, bool]:
        """Return `correct` by answer, for the answers to this query that have a verdict."""
        return {answer: row.correct for answer, row in self._by_query.get((a, frozenset((b, c))), {}).items()}

    def list_confirmed_analogies(self) -> tuple[list[Hashable], Tensor]:
        """Return the distinct images of the confirmed analogies, and A, B, C and D as indices into them, [n, 4]."""
        rows = [row[:4] for answers in self._by_query.values() for row in answers.values() if row.correct]
        indices = {image: index for index, image in enumerate(dict.fromkeys(image for row in rows for image in row))}
        analogies = torch.tensor([[indices[image] for image in row] for row in rows], dtype=torch.long)
        return list(indices), analogies.reshape(-1, 4)


class FacetDecoder:
    """A ridge regression from facet vectors to cells, fitted on `encoder.references` and their `reference_cells`."""

    def __init__(self, encoder: FacetEncoder, reference_cells: Tensor) -> None:
        self.encoder = encoder
        inputs = self._concatenate_facets(encoder.reference_facets)
        inputs = inputs - inputs.mean(0)
        gram = inputs.T @ inputs + DECODER_PENALTY * len(inputs) * torch.eye(inputs.shape[1])
        self.weight = torch.linalg.solve(gram, inputs.T @ reference_cells)

    def _concatenate_facets(self, facets: Sequence[Tensor]) -> Tensor:
        return torch.cat([facet * scale for facet, scale in zip(facets, self.encoder.weights.sqrt(), strict=True)], -1)

    def compute_offsets(self, vectors: Tensor, analogies: Tensor) -> Tensor:
        """Return cell offsets [m, cell_width] that make the facets of `vectors` [m, width] agree with `analogies`."""
        facets, weights = self.encoder.encode_images(vectors), self.encoder.weights
        corners = [facet[analogies].unbind(1) for facet in facets]
        evidence = torch.stack([((a - d) * (c - b)).sum(-1) for a, b, c, d in corners], dim=1)
        is_changed = (SHARPNESS * (evidence - (evidence @ weights / weights.sum())[:, None])).sigmoid()
        coefficients = torch.tensor([*CHANGED_CONSTRAINTS, *KEPT_CONSTRAINTS])
        offsets = []
        for facet, probability in zip(facets, is_changed.T, strict=True):
            strengths = torch.stack([probability, probability, 1 - probability, 1 - probability], dim=1)
            solution = solve_constraints(facet, analogies, strengths.sqrt()[..., None] * coefficients, FACET_PENALTY)
            offsets.append(F.normalize(solution, dim=-1) - facet)
        return self._concatenate_facets(offsets) @ self.weight


def solve_constraints(values: Tensor, analogies: Tensor, coefficients: Tensor, penalty: float) -> Tensor:
    """Minimise penalty · |x − values|² + |coefficients @ x[analogies]|² by conjugate gradients, in linear time.

    Args:
        values: [m, width].
        analogies: indices into `values`, [n, 4].
        coefficients: [n, constraint_count, 4], or [constraint_count, 4] for all analogies.
    """
    quadratic_form = coefficients.mT @ coefficients

    def multiply_hessian(x: Tensor) -> Tensor:
        return (penalty * x).index_add_(0, analogies.flatten(), (quadratic_form @ x[analogies]).flatten(0, 1))

    solution = values
    direction = residual = penalty * values - multiply_hessian(values)
    for _ in range(ITERATION_COUNT):
        product, squared_norm = multiply_hessian(direction), residual.square().sum(0)
        step = squared_norm / ((direction * product).sum(0) + EPSILON)
        solution, residual = solution + step * direction, residual - step * product
        direction = residual + residual.square().sum(0) / (squared_norm + EPSILON) * direction
    return solution


def compute_cell_offsets(cells: Tensor, analogies: Tensor, facet_offsets: Tensor | None = None) -> Tensor:
    """Return what to add to `cells` [m, cell_width] before a reasoner reads them, given confirmed `analogies` [n, 4].

    `facet_offsets` is the result of `FacetDecoder.compute_offsets`, or None for a backbone without a text tower.
    """
    start = cells if facet_offsets is None else cells + facet_offsets
    return solve_constraints(start, analogies, torch.tensor(ANALOGY_CONSTRAINT), CELL_PENALTY) - cells

"""`induction`: a reasoner on symbols that finds invariants of the first two rows and tests them on the third.

No rule is built in. The same family of generic row measures is applied to each quantity of each component. A measure
that is equal in rows one and two is a hypothesis, and a candidate's score grows with the hypotheses that it satisfies.
The only learned part is the weight (trust) of a hypothesis, which depends on its simplicity and never on the identity
of the measure, quantity or component.
"""

import torch
from torch import Tensor, nn

from reasoners.base import Reasoner, Recipe, Task
from reasoners.symbolic.hypotheses import (
    FEATURES,
    FORMS,
    TABLES,
    Hypotheses,
    compute_quantities,
    make_numeric_hypotheses,
    make_slot_hypotheses,
    propagate_variances,
)

HIDDEN = 32
MIN_PROBABILITY = 1e-3  # hypotheses less likely to hold in the context are dropped


class Induction(Reasoner):
    """Scores a candidate by the trust-weighted hypotheses that its row satisfies."""

    reads = ("symbols",)
    grid = (3, 3)
    forms: Tensor
    tables: Tensor
    recipe = Recipe(epochs=3, min_steps=400, batch_size=128, learning_rate=0.02, schedule="cosine")

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.register_buffer("forms", torch.tensor(FORMS, dtype=torch.float32), persistent=False)
        self.register_buffer("tables", torch.tensor(TABLES), persistent=False)
        # Zero the output layer, so that all hypotheses start with equal trust.
        self.trust = nn.Sequential(nn.Linear(len(FEATURES), HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, 1))
        for parameter in self.trust[-1].parameters():
            nn.init.zeros_(parameter)

    def compute_trust(self, holds_in_context: Tensor, features: Tensor) -> Tensor:
        """Return each hypothesis's trust times `holds_in_context`, [b, q, m]. See `Hypotheses` for the arguments."""
        if holds_in_context.device.type != "cpu":  # selecting the likely ones would synchronise the GPU
            return self.trust(features).squeeze(-1).float().exp() * holds_in_context
        likely = holds_in_context > MIN_PROBABILITY
        return (
            features.new_zeros(holds_in_context.shape).masked_scatter(
                likely, self.trust(features[likely]).float().exp()
            )
            * holds_in_context
        )

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        return self.score_symbols(torch.cat([context, candidates], dim=1))

    def make_hypotheses(self, cells: Tensor, variances: Tensor | None) -> tuple[Hypotheses, Hypotheses]:
        """Return the numeric and the slot hypotheses. See `score_symbols` for the arguments."""
        numbers, slots, slot_counts = compute_quantities(cells)
        number_variances = None if variances is None else propagate_variances(cells, variances, numbers)
        return make_numeric_hypotheses(numbers, self.forms, number_variances), make_slot_hypotheses(
            slots, slot_counts, self.tables
        )

    def score_symbols(self, cells: Tensor, variances: Tensor | None = None) -> Tensor:
        """Return scores [b, k].

        Args:
            cells: The symbols [b, 8 + k, entities, 8] of the context, then the candidates.
            variances: [b, 8 + k, entities, 4]. If given, the levels in `cells` are expected values.
        """
        # The 1 in `log1p` is the null hypothesis that a quantity is noise, which every candidate satisfies.
        by_numbers, by_slots = (
            (self.compute_trust(holds_in_context, features)[:, None] * holds_with_candidate).sum(-1).log1p().sum(-1)
            for holds_in_context, features, holds_with_candidate in self.make_hypotheses(cells, variances)
        )
        return by_numbers + by_slots

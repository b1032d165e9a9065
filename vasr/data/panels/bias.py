"""The original RAVEN has I-RAVEN's file names and arrays, so it is recognised by the bias of its candidates."""

import numpy as np

from vasr.core.intervals import compute_wilson_interval
from vasr.data.panels.store import CELL_DTYPE, Store

SAMPLE_SIZE = 100  # problems
BIASED_ACCURACY = 0.3  # chance is 0.125
NOTE = (
    "In these matrices the answer is mostly the candidate most like the others, as in the original RAVEN. "
    "They can be solved from the candidates alone, so a score on them shows little. Use I-RAVEN."
)


def is_biased(store: Store) -> bool:
    """Return whether choosing the candidate that is most like the others does far better than chance."""
    count = store.family.candidates
    correct = []
    for cells, answer in store.fetch_rows("SELECT cells, answer FROM problems ORDER BY digest LIMIT ?", SAMPLE_SIZE):
        candidates = store.read_panels(np.frombuffer(cells, CELL_DTYPE)[-count:].tolist()).reshape(count, -1)
        distances = (candidates[:, None] != candidates).sum((1, 2))
        nearest = distances == distances.min()
        correct.append(nearest[answer] / nearest.sum())
    lower_bound, _ = compute_wilson_interval(float(np.mean(correct)), len(correct))
    return lower_bound > BIASED_ACCURACY

"""How much each attribute counts. Attributes overlap, so their log-likelihoods are not simply added."""

import numpy as np

# An attribute that only one measure sees counts more, and one that follows from others counts less.
ATTRIBUTE_WEIGHTS = {
    "shade": 3.0,
    "colour": 2.0,
    "shape": 2.5,
    "shape and orientation": 1.5,
    "number": 2.0,
    "corner count": 1.8,
    "size": 1.3,
    "orientation": 1.3,
    "width": 0.6,
    "height": 0.6,
    "amount of ink": 0.5,
    "hole count": 0.4,
}
HALF_WEIGHT = 0.6  # of the ink in one half of the panel


def get_weights(names: list[tuple[str, str]]) -> np.ndarray:
    """Return the weight of each (attribute, group) in `names`."""
    return np.array(
        [HALF_WEIGHT if group.endswith("half") else ATTRIBUTE_WEIGHTS.get(name, 1.0) for name, group in names]
    )

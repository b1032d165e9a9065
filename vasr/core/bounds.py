"""The names of a range's bounds in a `where` filter. The argument parser needs them, so this imports nothing heavy."""

import operator

COMPARISONS = {"min": operator.ge, "max": operator.le, "above": operator.gt, "below": operator.lt}
BOUND_KEYS = {">=": "min", "<=": "max", ">": "above", "<": "below"}

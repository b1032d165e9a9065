"""Rule omission: selection of the matrices of each split when rules are excluded from training."""

from collections.abc import Sequence

import numpy as np

from embeddings.runtime.errors import UserError
from vasr.core.config import to_list
from vasr.data.raven.layouts import CONFIGURATIONS, MESH, MESH_CONFIGURATIONS
from vasr.data.raven.rules import ATTRIBUTES, CONSTANT, LAYOUT, RULE_NAMES, list_allowed_rules

TEST_SPLITS = ("same", "different", "only")


def parse_rules(omit: Sequence[str] | str | None) -> list[str]:
    """Return the rules in `omit`, spelled and ordered as in `RULE_NAMES`."""
    names = to_list(omit or None)
    choices = {_to_rule_key(name): name for name in RULE_NAMES if name != CONSTANT}
    for name in names:
        if _to_rule_key(name) not in choices:
            raise UserError(f"--omit must be among {', '.join(choices.values())}; got {name!r}.")
    return [name for key, name in choices.items() if key in map(_to_rule_key, names)]


def _to_rule_key(name: str) -> str:
    return "".join(filter(str.isalpha, name)).lower()


def count_omitted(rules: np.ndarray, labels: Sequence[str], omit: Sequence[str]) -> np.ndarray:
    """Return [n]: how many attributes are under an omitted rule, from rule vectors [n, len(labels)]."""
    is_omitted = [any(word in omit for word in label.split()) for label in labels]
    return np.count_nonzero(rules[:, is_omitted], axis=1)


def uses_only_omitted(counts: np.ndarray, configurations: np.ndarray, omit: Sequence[str], mesh: bool) -> np.ndarray:
    """Return [n]: whether every attribute that can take an omitted rule has one, from `count_omitted`'s counts."""
    layouts = MESH_CONFIGURATIONS if mesh else CONFIGURATIONS
    possible = {}
    for name in set(configurations):
        if name not in layouts:
            raise UserError(
                f"The split `only` needs each matrix's configuration, and the directory {name!r} is not one."
            )
        possible[name] = sum(
            any(rule.name in omit for rule in list_allowed_rules(component, attribute))
            for component in layouts[name].components
            for attribute in ((LAYOUT,) if component is MESH else ATTRIBUTES)
        )
    return counts == [possible[name] for name in configurations]

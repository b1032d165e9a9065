"""Sampling one matrix as symbols: its rules, its context, and candidates that do not reveal the answer."""

from dataclasses import dataclass
from itertools import product
from random import Random
from typing import Any

from vasr.data.raven.layouts import MESH, Configuration, Panel
from vasr.data.raven.rules import ATTRIBUTES, Rule
from vasr.data.raven.sampler import LAYOUT_INDEX, ComponentSampler, RuleLimits

# For each number of changed attributes, how many values each takes, the correct one included: eight candidates.
VALUE_COUNTS = {3: (2, 2, 2), 2: (2, 4), 1: (8,)}


@dataclass(frozen=True)
class Matrix:
    configuration: Configuration
    rules: tuple[tuple[Rule, ...], ...]  # for each component, in the order of ATTRIBUTES
    uniform: tuple[bool, ...]  # for each component: whether a panel's entities are all alike
    panels: tuple[Panel, ...]  # eight of context, eight candidates
    answer: int


def _choose_changes(samplers: list[ComponentSampler], rng: Random) -> list[tuple[int, int, int]]:
    """Return the attributes that candidates differ in, each as (component, attribute, how many values)."""
    while True:
        keys = product(range(len(samplers)), range(len(ATTRIBUTES)))
        capacities = {(component, index): samplers[component].count_distinct_values(index) for component, index in keys}
        changeable = [key for key, capacity in capacities.items() if capacity > 1]
        rng.shuffle(changeable)
        changeable.sort(key=lambda key: samplers[key[0]].component is not MESH)  # a mesh always changes
        selected = sorted(changeable[: max(VALUE_COUNTS)], key=capacities.__getitem__)
        counts = dict(zip(selected, VALUE_COUNTS[len(selected)], strict=True))
        if all(capacities[key] >= count for key, count in counts.items()):
            return [(*key, count) for key, count in counts.items()]
        for sampler in samplers:  # reached with four slots if only the number of entities can change
            sampler.uniform = True


def _build_panel(configuration: Configuration, values: list[list[Any]]) -> Panel:
    """Return the entities of a panel whose values are indexed [component][attribute]."""
    return tuple(
        entity
        for first, (slots, *attributes) in zip(configuration.first_slots, values, strict=True)
        for entity in zip([first + slot for slot in sorted(slots)], *attributes, strict=False)
    )


def sample_matrix(configuration: Configuration, rng: Random, limits: RuleLimits) -> Matrix:
    samplers = [ComponentSampler(component, limits, rng) for component in configuration.components]
    changes = _choose_changes(samplers, rng)
    # Indexed [component][attribute][panel], and then [panel][component][attribute].
    sampled = [
        [*map(sampler.sample_attribute, range(len(ATTRIBUTES))), sampler.sample_angles()] for sampler in samplers
    ]
    *context, correct = ([[values[panel] for values in attributes] for attributes in sampled] for panel in range(9))

    # All combinations of the changed attributes' values, so that none is more common than the correct one.
    options = [
        samplers[component].sample_candidate_values(
            index, correct[component][index], correct[component][LAYOUT_INDEX], count
        )
        for component, index, count in changes
    ]
    candidates = []
    for combination in product(*options):
        candidate = [list(attributes) for attributes in correct]
        for (component, index, _), value in zip(changes, combination, strict=True):
            candidate[component][index] = value
        candidates.append(candidate)
    permutation = rng.sample(range(len(candidates)), len(candidates))
    shuffled = [candidates[i] for i in permutation]
    return Matrix(
        configuration,
        rules=tuple(sampler.rules for sampler in samplers),
        uniform=tuple(sampler.uniform for sampler in samplers),
        panels=tuple(_build_panel(configuration, values) for values in context + shuffled),
        answer=permutation.index(0),
    )

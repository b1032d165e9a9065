"""Sampling one component of a matrix: its rules, its nine panels, and distractor values for the candidates."""

from collections.abc import Mapping
from random import Random
from typing import Any

from vasr.data.raven import rules
from vasr.data.raven.layouts import ANGLES, MESH, Component
from vasr.data.raven.rules import ARITHMETIC, ATTRIBUTES, CONSTANT, LAYOUT, Rule, Slots

UNIFORM_PROBABILITY = 0.25  # that a component's entities in a panel are all alike
MOVE_PROBABILITY = 0.5  # that a distractor layout keeps the correct number of entities
LAYOUT_INDEX = ATTRIBUTES.index(LAYOUT)

RuleLimits = Mapping[str, frozenset[str]]  # attribute -> the rules that it may follow, where its component can


class ComponentSampler:
    """A panel's values are its slots, then a level per entity for each attribute. `index` counts in ATTRIBUTES.

    Any change to the order of the calls to `rng` changes what a seed generates.
    """

    def __init__(self, component: Component, limits: RuleLimits, rng: Random) -> None:
        self.component = component
        self.rng = rng
        self.slot_count = len(component.slots)
        self.choices = [self._list_rule_choices(attribute, limits) for attribute in ATTRIBUTES]
        self.rules = tuple(map(rng.choice, self.choices))
        self.uniform = rng.random() < UNIFORM_PROBABILITY
        self.by_number = self.rules[LAYOUT_INDEX].attribute == "Number"
        # Whether the same entities persist along a row. If not, their constant attributes are unconstrained.
        self.persistent = not self.by_number and self.rules[LAYOUT_INDEX].name != ARITHMETIC

    def _list_rule_choices(self, attribute: str, limits: RuleLimits) -> tuple[Rule, ...]:
        allowed = rules.list_allowed_rules(self.component, attribute)
        if attribute not in limits:
            return allowed
        return tuple(rule for rule in allowed if rule.name in limits[attribute]) or allowed

    def _is_mixed(self, index: int) -> bool:
        """Return whether a panel's entities may differ in an attribute."""
        return self.rules[index].name == CONSTANT and not self.uniform and self.slot_count > 1

    def sample_attribute(self, index: int) -> list[Any]:
        """Return nine values of an attribute that follow its rule."""
        if index == LAYOUT_INDEX:
            return rules.sample_slots(self.component, self.rules[index], self.rng)
        levels = self.component.levels[ATTRIBUTES[index]]
        if self._is_mixed(index):
            return self._sample_noise(levels)
        return [(level,) * self.slot_count for level in rules.sample_levels(levels, self.rules[index], self.rng)]

    def sample_angles(self) -> list[tuple[int, ...]]:
        return self._sample_noise(range(1) if self.component is MESH else ANGLES)

    def _sample_noise(self, levels: range) -> list[tuple[int, ...]]:
        """Return nine values that follow no rule, except that a persistent entity keeps its value along a row."""
        repeats = 3 if self.persistent else 1
        distinct = 1 if self.uniform or len(levels) == 1 else self.slot_count
        copies = self.slot_count // distinct
        sampled = [tuple(self.rng.choices(levels, k=distinct)) * copies for _ in range(9 // repeats)]
        return [values for values in sampled for _ in range(repeats)]

    def count_distinct_values(self, index: int) -> int:
        """Return how many values an attribute's rule can tell apart; 1 if no candidate may change it."""
        if index == LAYOUT_INDEX:
            return self.slot_count if self.by_number else 2**self.slot_count - 1
        if self._is_mixed(index) and not self.persistent:
            return 1
        return len(self.component.levels[ATTRIBUTES[index]])

    def sample_candidate_values(self, index: int, correct_value: Any, slots: Slots, count: int) -> list[Any]:
        """Return `count` values: `correct_value`, then distractors that are equally plausible."""
        moved = self.rng.random() < MOVE_PROBABILITY and count == 2 and len(slots) < self.slot_count
        values = [correct_value]
        while len(values) < count:
            value = (
                self._sample_distractor_slots(len(slots) if moved else None)
                if index == LAYOUT_INDEX
                else self._sample_distractor_levels(index)
            )
            if all(self._is_distinguishable(index, value, other, len(slots)) for other in values):
                values.append(value)
        return values

    def _sample_distractor_slots(self, entities: int | None) -> Slots:
        """Return the last panel's slots under any rule that the candidates cannot tell from the true one."""
        similar = tuple(rule for rule in self.choices[LAYOUT_INDEX] if (rule.attribute == "Number") == self.by_number)
        if self.by_number:
            numbers = self.component.levels["Number"]
            (entities,) = self.rng.choices(numbers, rules.compute_distractor_weights(numbers, similar))
        if entities:
            return rules.sample_slot_set(self.slot_count, entities, self.rng)
        return rules.sample_slots(self.component, self.rng.choice(similar), self.rng)[-1]

    def _sample_distractor_levels(self, index: int) -> tuple[int, ...]:
        """Return the last panel's levels under any rule that the candidates cannot tell from the true one."""
        levels = self.component.levels[ATTRIBUTES[index]]
        if self._is_mixed(index):
            return tuple(self.rng.choices(levels, k=self.slot_count))
        similar = self.choices[index]
        if not self.uniform and self.slot_count > 1:
            similar = tuple(rule for rule in similar if rule.name != CONSTANT)
        return tuple(self.rng.choices(levels, rules.compute_distractor_weights(levels, similar))) * self.slot_count

    def _is_distinguishable(self, index: int, one: Any, other: Any, entities: int) -> bool:
        if index == LAYOUT_INDEX:
            return len(one) != len(other) if self.by_number else one != other
        # The first entity must differ too, since a candidate with fewer entities still shows it.
        return one[0] != other[0] and sorted(one[:entities]) != sorted(other[:entities])

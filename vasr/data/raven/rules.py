"""The four rules: which a component allows, and rows of values that follow one."""

from functools import cache
from random import Random
from typing import Any, NamedTuple

from vasr.data.raven.layouts import MESH, Component

CONSTANT, PROGRESSION, ARITHMETIC, DISTRIBUTE = RULE_NAMES = (
    "Constant",
    "Progression",
    "Arithmetic",
    "Distribute_Three",
)
RAVEN_ATTRIBUTES = ("Number", "Position", "Type", "Size", "Color")
# The label of each element of a rule vector: those of two components, and then a mesh's.
RULE_LABELS = tuple(f"{rule} {attribute}" for rule in RULE_NAMES for attribute in RAVEN_ATTRIBUTES) * 2
MESH_LABELS = tuple(f"Mesh {rule} {attribute}" for rule in RULE_NAMES for attribute in RAVEN_ATTRIBUTES[:2])
MESH_ROW = 8  # of `meta_matrix`, after four rows for each of two components
LAYOUT = "Number/Position"
ATTRIBUTES = (LAYOUT, "Type", "Size", "Color")  # each component has one rule for each
STEPS = (-2, -1, 1, 2)
MESH_STEPS = (-3, 3) * 2  # a quarter turn either way; twice, so that a progression is as likely as elsewhere
MIN_PROBABILITY = 0.01  # every level must be possible, since some problems need many distractor levels
FIXED_POINT_STEPS = 30

Slots = frozenset[int]


class Rule(NamedTuple):
    name: str
    attribute: str  # for the layout: Number, Position, or both under Constant
    step: int = 0  # of a progression; the sign of arithmetic


@cache
def list_allowed_rules(component: Component, attribute: str) -> tuple[Rule, ...]:
    """Return the rules that fit, each listed in proportion to its probability.

    A rule is drawn uniformly, then its parameter, and both again if the levels cannot hold them. So a
    rule of whose parameters only half fit is half as likely.
    """
    rules = [Rule(CONSTANT, attribute)] * len(STEPS)
    for target in ("Number", "Position") if attribute == LAYOUT else (attribute,):
        steps = MESH_STEPS if component is MESH and target == "Position" else STEPS
        drawn = [Rule(PROGRESSION, target, step) for step in steps] + [Rule(DISTRIBUTE, target)] * len(STEPS)
        if target != "Type":
            drawn += [Rule(ARITHMETIC, target, sign) for sign in (-1, 1) * 2]
        rules += [rule for rule in drawn if _supports_rule(component, rule)]
    return tuple(rules)


def _supports_rule(component: Component, rule: Rule) -> bool:
    if rule.attribute == "Position":
        row_shift = 2 * abs(rule.step) if rule.name == PROGRESSION else 0
        return len(component.slots) > max(2, row_shift)
    levels = component.levels[rule.attribute]
    return len(levels) >= 3 and (rule.name == DISTRIBUTE or bool(_list_level_rows(levels, rule)))


@cache
def _list_level_rows(levels: range, rule: Rule) -> tuple[tuple[tuple[int, int, int], ...], ...]:
    """Return every row that follows the rule, grouped by its first value."""
    offset = 1 if rule.attribute == "Size" else 0  # sizes add as if they counted from 1

    def list_rows_from(a: int) -> tuple[tuple[int, int, int], ...]:
        if rule.name == ARITHMETIC:
            rows = [(a, b, a + rule.step * (b + offset)) for b in levels]
        else:
            rows = [(a, a + rule.step, a + 2 * rule.step)]
        return tuple(row for row in rows if row[2] in levels)

    return tuple(filter(None, map(list_rows_from, levels)))


def _make_latin_square(values: list[Any], rng: Random) -> list[Any]:
    shift = rng.choice((1, 2))
    return [values[(column + shift * row) % 3] for row in range(3) for column in range(3)]


def sample_levels(levels: range, rule: Rule, rng: Random) -> list[int]:
    """Return nine levels, in reading order."""
    if rule.name == DISTRIBUTE:
        return _make_latin_square(rng.sample(levels, 3), rng)
    groups = _list_level_rows(levels, rule)
    while True:
        values = [value for _ in range(3) for value in rng.choice(rng.choice(groups))]
        # Two rows that add nothing would not show whether to add or subtract.
        if rule.name != ARITHMETIC or values[0] != values[2] or values[3] != values[5]:
            return values


@cache
def compute_distractor_weights(levels: range, rules: tuple[Rule, ...]) -> list[float]:
    """Return each level's weight as a distractor, if the correct level ends a row under one of `rules`.

    Rules favour some answers. The weights w satisfy p(v) ∝ w(v) · (1 − w(v)), so a correct level v with a distractor
    u is as likely as the reverse, and the pair does not reveal the answer.
    """
    probabilities = dict.fromkeys(levels, MIN_PROBABILITY)
    for rule in rules:
        if rule.name == DISTRIBUTE:
            for level in levels:
                probabilities[level] += 1 / len(levels)
            continue
        groups = _list_level_rows(levels, rule)
        for group in groups:
            for *_, level in group:
                probabilities[level] += 1 / len(groups) / len(group)
    weights = [0.0] * len(levels)
    for _ in range(FIXED_POINT_STEPS):
        weights = [
            probability / (1 - weight) for probability, weight in zip(probabilities.values(), weights, strict=True)
        ]
        weights = [weight / sum(weights) for weight in weights]
    return weights


def sample_slot_set(slot_count: int, count: int, rng: Random) -> Slots:
    return frozenset(rng.sample(range(slot_count), count))


def sample_slots(component: Component, rule: Rule, rng: Random) -> list[Slots]:
    """Return the occupied slots of nine panels, in reading order."""
    slot_count = len(component.slots)
    if slot_count == 1:
        return [frozenset((0,))] * 9
    if rule.attribute == "Number":
        return [
            sample_slot_set(slot_count, count, rng) for count in sample_levels(component.levels["Number"], rule, rng)
        ]
    if rule.name == DISTRIBUTE:
        count = rng.randrange(1, slot_count)
        sets: list[Slots] = []
        while len(sets) < 3:
            drawn = sample_slot_set(slot_count, count, rng)
            if drawn not in sets:
                sets.append(drawn)
        return _make_latin_square(sets, rng)
    return [slots for _ in range(3) for slots in _sample_slot_row(slot_count, rule, rng)]


def _sample_slot_row(slot_count: int, rule: Rule, rng: Random) -> tuple[Slots, Slots, Slots]:
    while True:
        a = sample_slot_set(slot_count, rng.randint(1, slot_count), rng)
        if rule.name == CONSTANT:
            return a, a, a
        if rule.name == PROGRESSION:
            b, c = (frozenset((slot + times * rule.step) % slot_count for slot in a) for times in (1, 2))
        else:
            b = sample_slot_set(slot_count, rng.randint(1, slot_count), rng)
            c = a | b if rule.step > 0 else a - b
        if c and a != b and (rule.name == PROGRESSION or c != a):  # the rule must be visible
            return a, b, c

"""Text descriptions of the hypotheses of `induction`."""

from torch import Tensor

from reasoners.symbolic.hypotheses import FORMS, TABLES, compute_quantities
from reasoners.symbolic.induction import Induction
from reasoners.symbolic.symbols import COMPONENTS

QUANTITIES = ("number", "corners", "size", "shade")  # a component's count, and its first three means
SAME_SET = "each row has the same three"
MIN_STD = 0.15  # a quantity that varies less over the panels is constant, and is not described
MIN_PROBABILITY = 0.02  # that a hypothesis holds in all three rows
MIN_RELATIVE_PROBABILITY = 0.5  # relative to the most probable hypothesis
ORDINALS = ("first", "second", "third")
TABLE_WORDS: dict[tuple[int, ...], str] = {
    (0, 0, 1, 1): "third = first",
    (0, 1, 0, 1): "third = second",
    (0, 1, 1, 1): "third = first and second together",
    (0, 0, 0, 1): "third = what first and second share",
    (0, 0, 1, 0): "third = first without second",
    (0, 1, 0, 0): "third = second without first",
    (0, 1, 1, 0): "third = what only one of first and second has",
}


def describe_matrix(
    induction: Induction, cells: Tensor, variances: Tensor | None, components: dict[int, str]
) -> list[str]:
    """Describe the relations that hold in every row of a solved matrix.

    Args:
        induction: The model that provides the hypotheses and their trust.
        cells: Symbols [1, 9, entities, 8].
        variances: The levels' variances [1, 9, entities, 4], or None if they are exact.
        components: The name of each component to describe, by index.
    """
    numbers, _, slot_counts = compute_quantities(cells)
    panels = numbers[0].unflatten(1, (COMPONENTS, -1))
    numeric, positional = induction.make_hypotheses(cells, variances)
    probabilities = (numeric.holds_in_context * numeric.holds_with_candidate[:, 0])[0].unflatten(0, (COMPONENTS, -1))
    slot_trust = (
        induction.compute_trust(positional.holds_in_context, positional.features)
        * positional.holds_with_candidate[:, 0]
    )[0]
    descriptions = []
    for component, name in components.items():
        slot_count, trust = int(slot_counts[0, component]), slot_trust[component]
        if slot_count > 1 and trust.any():
            descriptions.append(
                f"{name}, places: {describe_slot_hypothesis(int(trust.argmax()), slot_count, len(trust) - 1)}"
            )
        for i, quantity in enumerate(QUANTITIES):
            probability, values = probabilities[component, i], panels[:, component, i]
            if probability.max() > MIN_PROBABILITY and values.std() > MIN_STD:
                simplest = min(
                    (probability > MIN_RELATIVE_PROBABILITY * probability.max()).nonzero()[:, 0].tolist(),
                    key=_compute_complexity,
                )
                descriptions.append(
                    f"{name}, {quantity}: {describe_numeric_hypothesis(simplest, values[:3].round().tolist())}"
                )
    return descriptions


def _compute_complexity(hypothesis: int) -> tuple[float, ...]:
    """Return a sort key that puts the simplest of several equivalent numeric hypotheses first."""
    if hypothesis == len(FORMS):
        return (1, 2.5)  # equal multisets also have equal sums, so sort before the three-term sum
    sizes = [abs(weight) for weight in FORMS[hypothesis]]
    return max(sizes), sum(map(bool, sizes)), sum(sizes), sizes[0]


def describe_numeric_hypothesis(hypothesis: int, row: list[float]) -> str:
    """Format a numeric hypothesis as an equation, such as "third = second + 1", given a `row` that satisfies it."""
    if hypothesis == len(FORMS):
        return SAME_SET
    *others, last = FORMS[hypothesis]
    constant = sum(weight * value for weight, value in zip(FORMS[hypothesis], row, strict=True))
    terms: list[tuple[float, str]] = [(-weight, name) for weight, name in zip(others, ORDINALS, strict=False) if weight]
    terms += [(constant, "")] if constant or not terms else []
    terms.sort(key=lambda term: term[0] < 0)
    right = " ".join(f"{'−' if weight < 0 else '+'} {_format_term(abs(weight), name)}" for weight, name in terms)
    return f"{_format_term(last, ORDINALS[-1])} = {right.removeprefix('+ ')}"


def _format_term(weight: float, name: str) -> str:
    if not name:
        return f"{weight:g}"
    return name if weight == 1 else f"{weight:g} × {name}"


def describe_slot_hypothesis(hypothesis: int, slot_count: int, multiset_index: int) -> str:
    """Describe a hypothesis of `make_slot_hypotheses`, given its index and that of the multiset hypothesis."""
    if hypothesis == multiset_index:
        return SAME_SET
    if hypothesis < len(TABLES):
        return TABLE_WORDS.get(TABLES[hypothesis], "third follows from first and second, place by place")
    step = hypothesis - len(TABLES)
    if not step:
        return "third = second"
    return (
        f"third = second, moved on by {step}"
        if 2 * step <= slot_count
        else f"third = second, moved back by {slot_count - step}"
    )

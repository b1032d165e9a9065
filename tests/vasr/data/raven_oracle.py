"""Whether a Raven matrix obeys its rules, written from the rules' definitions and not from the generator."""

from vasr.data.raven.layouts import MESH

LEVEL = {"Type": 1, "Size": 2, "Color": 3}
SLOT, COMPONENT, INDEX, SLOT_COUNT = 0, 5, 6, 7  # the other columns of a symbol cell


def matches_rule(name, attribute, values, slots, mesh):
    """Return whether nine values follow a rule, with one parameter for all three rows."""
    rows = [values[i : i + 3] for i in (0, 3, 6)]
    if name == "Constant":
        return all(a == b == c for a, b, c in rows)
    if name == "Distribute_Three":
        lines = [*rows, *zip(*rows, strict=True)]
        return len(set(values)) == 3 and all(len(set(line)) == 3 for line in lines)
    if attribute == "Position" and name == "Progression":
        return any(
            all({(s + step) % slots for s in a} == b and {(s + step) % slots for s in b} == c for a, b, c in rows)
            for step in ((-3, 3) if mesh else (-2, -1, 1, 2))
        )
    if attribute == "Position":
        return all(a | b == c for a, b, c in rows) or all(a - b == c for a, b, c in rows)
    if name == "Progression":
        return any(all(b - a == c - b == step for a, b, c in rows) for step in (-2, -1, 1, 2))
    return any(all(c == a + sign * (b + (attribute == "Size")) for a, b, c in rows) for sign in (-1, 1))


def matches_rules(configuration, rules, uniform, panels):
    """Return whether nine panels follow `rules`, which has four (name, attribute) for each component."""
    for component, first, group, is_uniform in zip(
        configuration.components, configuration.first_slots, rules, uniform, strict=True
    ):
        slots = len(component.slots)
        entities = [[e for e in panel if first <= e[SLOT] < first + slots] for panel in panels]
        (layout_rule, layout), *others = group
        positions = [frozenset(e[SLOT] - first for e in panel) for panel in entities]
        if not matches_rule(
            layout_rule,
            layout,
            list(map(len, positions)) if layout == "Number" else positions,
            slots,
            component is MESH,
        ):
            return False
        redrawn = layout == "Number" or layout_rule == "Arithmetic"
        for name, attribute in others:
            values = [tuple(sorted(e[LEVEL[attribute]] for e in panel)) for panel in entities]
            if name == "Constant" and not is_uniform and redrawn:
                continue
            if name != "Constant" or is_uniform:
                if any(len(set(value)) > 1 for value in values):
                    return False
                values = [value[SLOT] for value in values]
            if not matches_rule(name, attribute, values, slots, False):
                return False
    return True


def known_rules_fitted(names, cells):
    """Return for each candidate how many attributes a rule in `names` explains: what elimination alone achieves.

    `cells` are one problem's symbols, [16, entities, 8].
    """
    panels = [[entity for entity in panel if entity[SLOT]] for panel in cells.tolist()]
    scores = [0] * 8
    for component, slots in {(entity[COMPONENT], entity[SLOT_COUNT]) for entity in panels[0]}:
        entities = [[entity for entity in panel if entity[COMPONENT] == component] for panel in panels]
        for k in range(8):
            grid = [*entities[:8], entities[8 + k]]
            positions = [frozenset(entity[INDEX] for entity in panel) for panel in grid]
            layouts = [(name, "Position", positions) for name in names]
            layouts += [(name, "Number", list(map(len, positions))) for name in names if name != "Constant"]
            scores[k] += any(matches_rule(*layout, slots, slots == len(MESH.slots)) for layout in layouts)
            for attribute, column in LEVEL.items():
                values = [tuple(sorted(entity[column] for entity in panel)) for panel in grid]
                is_uniform = all(len(set(value)) == 1 for value in values)
                compared_values = [value[SLOT] for value in values] if is_uniform else values
                scores[k] += any(
                    matches_rule(name, attribute, compared_values, slots, False)
                    for name in names
                    if is_uniform or name == "Constant"
                )
    return scores

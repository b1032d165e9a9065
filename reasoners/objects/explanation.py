"""The rules that an answer satisfies, in words. Many attributes and groups restate one another, and are left out."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from reasoners.objects.groups import ALL, find_uniform_groups
from reasoners.objects.ink import CHANGING, WHOLE
from reasoners.objects.matrix import MatrixAnalysis
from reasoners.objects.rules import CONSTANT_TEXT, Hypothesis

MAX_RULE_COUNT = 6
MIN_SUPPORT = 0.3  # the posterior of an attribute's rules times the answer's fit to them
MIN_PRIOR = 0.025  # a rarer rule usually is the combined effect of two other attributes
MIN_EXTENT = 3.5  # in measurement errors; an attribute that varies less is not described
MIN_POSITION_EXTENT = 5.0
X, Y = "horizontal position", "vertical position"
# The attributes that are described, each with those that imply it if they follow the same rule.
IMPLIED_BY = {
    "shape": (),
    "number": (),
    "colour": (),
    "size": ("shape",),
    "shade": ("colour",),
    "orientation": ("shape",),
    "corner count": ("shape",),
    "arrangement": ("number", "shape", X, Y),
    X: ("number",),
    Y: ("number",),
}


class Rule(NamedTuple):
    text: str  # such as "The colour is constant along each row"
    groups: list[list[int]]  # the cells that the rule relates, by their index in reading order


class Finding(NamedTuple):
    attribute: str
    group: str
    hypothesis: Hypothesis
    is_equality: bool
    support: float


def describe_rules(analysis: MatrixAnalysis, answer_index: int) -> list[Rule]:
    """Return the rules that candidate `answer_index` satisfies: an operation on ink, or else those of each group."""
    findings = list(_list_findings(analysis, answer_index))
    varying = [finding for finding in findings if finding.hypothesis.text != CONSTANT_TEXT]
    operations = [f for f in varying if f.attribute == "ink" and f.group in (WHOLE, CHANGING) and not f.is_equality]
    selected = [max(operations, key=lambda finding: finding.support)._replace(group=WHOLE)] if operations else []
    if not selected or "third panel" not in selected[0].hypothesis.text:
        for group in _select_groups(analysis):
            selected += _remove_implied([finding for finding in varying if finding.group == group])
    if not selected and findings:
        selected = [max(varying or findings, key=lambda finding: finding.support)]
    return [_format_rule(finding) for finding in selected[:MAX_RULE_COUNT]]


def _list_findings(analysis: MatrixAnalysis, answer_index: int) -> Iterator[Finding]:
    for inference in analysis.inferences:
        supports = inference.support[..., answer_index]
        for (attribute, group), support, extent in zip(inference.names, supports, inference.extents, strict=True):
            best = int(support.argmax())
            hypothesis = inference.hypotheses[best]
            is_visible = extent > (MIN_POSITION_EXTENT if attribute in (X, Y) else MIN_EXTENT)
            if support.sum() > MIN_SUPPORT and (is_visible or hypothesis.text == CONSTANT_TEXT):
                yield Finding(attribute, group, hypothesis, best < inference.equality_count, float(support[best]))


def _select_groups(analysis: MatrixAnalysis) -> list[str]:
    """Return disjoint groups: first those whose objects are alike within a panel, and first the largest."""
    scene = analysis.scene
    masks = {name: mask & scene.in_context for name, mask in analysis.groups.items()}
    covered = np.zeros_like(scene.in_context)
    uniform, selected = find_uniform_groups(scene, analysis.groups), []
    for name in sorted(masks, key=lambda name: (name not in uniform, -masks[name].sum())):
        if not (covered & masks[name]).any():
            covered |= masks[name]
            selected.append(name)
    return [name for name in masks if name in selected]


def _remove_implied(findings: list[Finding]) -> list[Finding]:
    """Return one finding for each attribute of one group, unless another attribute's finding implies it."""
    best: dict[str, Finding] = {}
    for finding in sorted(findings, key=lambda finding: finding.support):
        if finding.hypothesis.prior > MIN_PRIOR:
            best[finding.attribute] = finding
    selected = {
        name: best[name]
        for name, causes in IMPLIED_BY.items()
        if name in best and all(best[cause].hypothesis != best[name].hypothesis for cause in causes if cause in best)
    }
    if "arrangement" in selected and not selected["arrangement"].is_equality and not (X in selected and Y in selected):
        selected = {name: finding for name, finding in selected.items() if name not in (X, Y)}
    elif X in selected or Y in selected:
        selected.pop("arrangement", None)
    if X in selected and Y in selected and selected[X].hypothesis == selected[Y].hypothesis:
        selected[X] = selected.pop(Y)._replace(attribute="position")
    return list(selected.values())


def _format_rule(finding: Finding) -> Rule:
    owner = "" if finding.group in (ALL, WHOLE) else f" of {finding.group}"
    attribute = "figure" if finding.attribute in ("ink", "pattern", "overlay") and not owner else finding.attribute
    attribute = "number of objects" if attribute == "number" and not owner else attribute
    return Rule(f"The {attribute}{owner} {finding.hypothesis.text}", finding.hypothesis.groups)

"""A matrix in the published layout: an npz of arrays, and an XML of symbols."""

import io
import json
import zipfile
from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path
from typing import IO
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from vasr.data.raven.drawing import draw_panels
from vasr.data.raven.layouts import (
    ANGLES,
    COLOR_LEVELS,
    CONFIGURATIONS,
    MESH,
    MESH_CONFIGURATIONS,
    SIZE_LEVELS,
    Configuration,
    Panel,
)
from vasr.data.raven.matrix import Matrix
from vasr.data.raven.rules import ATTRIBUTES, MESH_ROW, RAVEN_ATTRIBUTES, RULE_NAMES

Symbols = tuple[str, bytes]  # the configuration, and sorted rows of (panel, slot, Type, Size, Color, Angle)
LEVELS = ("Type", "Size", "Color", "Angle")
PANELS = 16
UNIFORM = 3  # the level of `Uniformity`; 0 to 2 all mean that entities may differ
# The order of `meta_structure`.
NODES = (
    "Singleton", "Left_Right", "Up_Down", "Out_In", "Left", "Right", "Up", "Down", "Out", "In", "Grid",
    "Center_Single", "Distribute_Four", "Distribute_Nine", "Left_Center_Single", "Right_Center_Single",
    "Up_Center_Single", "Down_Center_Single", "Out_Center_Single", "In_Center_Single", "In_Distribute_Four",
)  # fmt: skip


def build_meta_matrix(matrix: Matrix) -> np.ndarray:
    """Return [12, 9]: four rows to a component, a mesh's last; four columns of rules and five of attributes."""
    meta = np.zeros((MESH_ROW + len(ATTRIBUTES), len(RULE_NAMES) + len(RAVEN_ATTRIBUTES)), np.uint8)
    for index, (component, rules) in enumerate(zip(matrix.configuration.components, matrix.rules, strict=True)):
        for row, rule in enumerate(rules, MESH_ROW if component is MESH else len(ATTRIBUTES) * index):
            meta[row, RULE_NAMES.index(rule.name)] = 1
            for attribute in rule.attribute.split("/"):
                meta[row, len(RULE_NAMES) + RAVEN_ATTRIBUTES.index(attribute)] = 1
    return meta


def to_npz(matrix: Matrix) -> bytes:
    configuration = matrix.configuration
    meta = build_meta_matrix(matrix)
    parts = [name for component in configuration.components for name in (component.name, component.layout, "/", "/")]
    structure = ["Scene", configuration.structure, *parts, "/", "/"]
    arrays: dict[str, np.ndarray | np.generic] = {
        "image": draw_panels(matrix),
        "target": np.int64(matrix.answer),
        "predict": np.int64(matrix.answer),
        "meta_matrix": meta,
        "meta_target": meta.max(0),
        "structure": np.array(structure),
        "meta_structure": np.array([node in structure for node in NODES], np.uint8),
    }
    # `np.savez_compressed`, but at the fastest level, which it does not offer.
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array)
    return file.getvalue()


def to_xml(matrix: Matrix) -> bytes:
    configuration = matrix.configuration
    data = Element("Data")
    panels = SubElement(data, "Panels")
    groups = SubElement(data, "Rules")
    positions = [json.dumps(component.slots) for component in configuration.components]
    for panel in matrix.panels:
        struct = SubElement(SubElement(panels, "Panel"), "Struct", name=configuration.structure)
        layouts = []
        for i, component in enumerate(configuration.components):
            node = SubElement(struct, "Component", id=str(i), name=component.name)
            uniformity = str(UNIFORM if matrix.uniform[i] else 0)
            attributes = {"name": component.layout, "Number": "", "Position": positions[i], "Uniformity": uniformity}
            layouts.append(SubElement(node, "Layout", attributes))
        for slot, *levels in panel:
            layout = layouts[bisect_right(configuration.first_slots, slot) - 1]
            layout.set("Number", str(len(layout)))  # the count less one
            values = dict(zip(LEVELS, map(str, levels), strict=True))
            SubElement(layout, "Entity", {"bbox": str(list(configuration.slots[slot]))} | values)
    for i, rules in enumerate(matrix.rules):
        group = SubElement(groups, "Rule_Group", id=str(i))
        for rule in rules:
            SubElement(group, "Rule", name=rule.name, attr=rule.attribute)
    return ElementTree.tostring(data)


def pack_symbols(configuration: Configuration, panels: Sequence[Panel]) -> Symbols:
    values = [value for i, panel in enumerate(panels) for entity in sorted(panel) for value in (i, *entity)]
    return configuration.name, bytes(values)


def read_xml(path: str | Path | IO[bytes]) -> tuple[Configuration, list[Panel]]:
    """Return the configuration and the sixteen panels of a published XML file."""
    panels = [list(panel.iter("Layout")) for panel in ElementTree.parse(path).iter("Panel")]
    if len(panels) != PANELS:
        raise ValueError(f"it has {len(panels)} panels")
    names = [layout.get("name") for layout in panels[0]]
    for configuration in (*CONFIGURATIONS.values(), *MESH_CONFIGURATIONS.values()):
        if [component.layout for component in configuration.components] == names:
            return configuration, [_read_panel(configuration, layouts) for layouts in panels]
    raise ValueError(f"no configuration has the layouts {names}")


def _read_panel(configuration: Configuration, layouts: list[Element]) -> Panel:
    entities = []
    for layout, component, first in zip(layouts, configuration.components, configuration.first_slots, strict=True):
        for entity in layout:
            kind, size, color, angle = (int(entity.attrib[name]) for name in LEVELS)
            if not (kind in component.types and size in SIZE_LEVELS and color in COLOR_LEVELS and angle in ANGLES):
                raise ValueError(
                    f"an entity's Type, Size, Color and Angle are out of range: {kind}, {size}, {color}, {angle}"
                )
            slot = first + component.slots.index(tuple(json.loads(entity.attrib["bbox"])))
            entities.append((slot, kind, size, color, angle))
    if not entities or len({slot for slot, *_ in entities}) < len(entities):
        raise ValueError("a panel is empty, or has two entities in one slot")
    return tuple(entities)

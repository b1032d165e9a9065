"""A store's symbols as the cells that reasoners read."""

from functools import cache

import numpy as np

from embeddings.runtime.errors import UserError
from reasoners.symbolic import symbols
from vasr.data.panels.store import Store
from vasr.data.raven.layouts import CONFIGURATIONS, MESH_CONFIGURATIONS

# The slot symbols: each distinct box, from 1. A run's weights depend on this order.
BOXES = {box: i for i, box in enumerate(dict.fromkeys(box for c in MESH_CONFIGURATIONS.values() for box in c.slots), 1)}


@cache
def _get_slot_table(configuration: str) -> np.ndarray:
    """Return [slots, 4]: each slot's symbol, its component, its index there, and how many slots that has."""
    components = MESH_CONFIGURATIONS[configuration].components
    return np.array(
        [
            (BOXES[box], component_index, slot_index, len(component.slots))
            for component_index, component in enumerate(components)
            for slot_index, box in enumerate(component.slots)
        ]
    )


def load_symbol_cells(store: Store, names: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return uint8 [problems, 16, entities, 8], each panel's entities by slot, and the configuration indices."""
    layouts = MESH_CONFIGURATIONS if store.metadata["family"] == "raven-mesh" else CONFIGURATIONS
    max_entities = max(len(layout.slots) for layout in layouts.values())
    cells = np.zeros((len(names), store.family.panel_count, max_entities, symbols.COLUMNS), np.uint8)
    layout_indices = []
    for problem, name in zip(cells, names, strict=True):
        stored = store.read_symbols(name)
        if stored is None:
            raise UserError(f"This reasoner reads symbols, and {name} has no XML file beside it that can be read.")
        configuration, entities = stored
        layout_indices.append(list(layouts).index(configuration))
        panel, slot = entities[:, :2].T
        slots = _get_slot_table(configuration)[slot]
        index_in_panel = np.arange(len(panel)) - np.searchsorted(panel, panel)
        columns = slots[:, :1], entities[:, 2:], slots[:, 1:]
        problem[panel, index_in_panel] = np.concatenate(columns, axis=1)
    return cells, np.array(layout_indices)

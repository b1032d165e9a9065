"""Synthetic inputs for behaviour fingerprints.

Stored runs hold their outputs on these inputs, so the values must never change. They come from SHAKE-128, because no
random number generator guarantees the same stream in every release.
"""

import hashlib
import math

import numpy as np
import torch
from torch import Tensor

from reasoners import Batch, Task
from reasoners.base import WHITE, SymbolBatch

# One vector problem for each scale, so that an edit which affects only small or large values changes some score.
VECTOR_SCALES = (0.02, 0.05, 0.2, 0.5, 1.0, 2.0, 5.0, 20.0)
PROBLEM_COUNTS = {"vectors": len(VECTOR_SCALES), "symbols": 4, "pixels": 2, "images": 1, "patches": 2}
NOISE_PERIOD = 4099  # a prime, so that a matrix's rows differ
SLOT_COUNT = 9
GRID_LAYOUT_INDEX = 2  # the Raven configuration with 3×3 slots


def generate_bytes(seed: str, *shape: int) -> Tensor:
    """Return uniform uint8 values that depend only on `seed` and `shape`."""
    stream = hashlib.shake_128(seed.encode()).digest(math.prod(shape))
    return torch.from_numpy(np.frombuffer(stream, np.uint8).copy()).reshape(shape)


def generate_floats(seed: str, *shape: int) -> Tensor:
    """Return uniform float32 values in [-1, 1] that depend only on `seed` and `shape`."""
    return generate_bytes(seed, *shape).float() / 127.5 - 1


def generate_noise(seed: str, like: Tensor) -> Tensor:
    """Return `generate_floats` in the shape of `like`. They repeat, which is faster for a large weight matrix."""
    period = generate_floats(seed, NOISE_PERIOD)
    return period.repeat(like.numel() // NOISE_PERIOD + 1)[: like.numel()].view(like.shape)


def make_probe_batch(task: Task) -> Batch:
    """Return a few problems with the shapes and dtypes of `task`."""
    problem_count = PROBLEM_COUNTS[task.cell]
    shape = (problem_count, task.panels - 1 + task.candidates, *task.shape)
    if task.cell == "vectors":
        cells = generate_floats("cells", *shape) * torch.tensor(VECTOR_SCALES)[:, None, None]
    elif task.cell == "patches":
        cells = generate_floats("cells", *shape).abs()
    elif task.cell == "pixels":
        cells = generate_bytes("cells", *shape)
    elif task.cell == "images":
        cells = _generate_rectangles(*shape[:3])
    else:
        cells = _generate_symbols(*shape[:3])
    context, candidates = cells.split([task.panels - 1, task.candidates], dim=1)
    rules = (generate_bytes("rules", problem_count, task.rules) % 2).float()
    return Batch(context, candidates, torch.arange(problem_count) % task.candidates, rules)


def add_symbols(batch: Batch) -> SymbolBatch:
    """Return `batch` with symbol labels, for a reasoner that `learns_from_symbols`."""
    problem_count, panel_count = len(batch.answer), batch.context.shape[1] + batch.candidates.shape[1]
    symbols = _generate_symbols(problem_count, panel_count, SLOT_COUNT)
    return SymbolBatch(*batch, symbols, torch.full((problem_count,), GRID_LAYOUT_INDEX))


def _generate_rectangles(problem_count: int, panel_count: int, side: int) -> Tensor:
    """Return uint8 [problem_count, panel_count, side, side, 3]: a coloured rectangle on white in each panel."""
    half_sizes = (1 + generate_bytes("sizes", 2, problem_count, panel_count, 1, 1).long() % 3) * side // 8
    offsets = (torch.arange(side) - side // 2).abs()
    is_inside = (offsets[:, None] < half_sizes[0]) & (offsets < half_sizes[1])
    colours = generate_bytes("colours", problem_count, panel_count, 1, 1, 3) // 2
    return torch.where(is_inside[..., None], colours, WHITE)


def _generate_symbols(problem_count: int, panel_count: int, entity_count: int) -> Tensor:
    """Return uint8 [problem_count, panel_count, entity_count, 8], with one to four entities in each panel."""
    slots = torch.arange(entity_count).expand(problem_count, panel_count, -1)
    attributes = 1 + generate_bytes("attributes", 4, *slots.shape).long() % 3
    zeros = torch.zeros_like(slots)
    entities = torch.stack([1 + slots, *attributes, zeros, slots, zeros + SLOT_COUNT], dim=-1)
    is_present = slots <= generate_bytes("counts", problem_count, panel_count, 1) % 4
    return (entities * is_present[..., None]).byte()

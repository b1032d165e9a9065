"""Every registered reasoner, with a random batch, for each grid and cell type that it supports."""

from dataclasses import replace

import pytest
import torch

import reasoners
from reasoners import Batch, Task
from reasoners.base import PatchLayout, SymbolBatch
from reasoners.pixel import drnet

GRIDS = {"vasr": (2, 2, 4, 0), "vap": (2, 3, 4, 28), "raven": (3, 3, 8, 40)}  # rows, columns, candidates, rules
LAYOUT = PatchLayout(vector=48, rows=6, columns=5, channels=16, side=32)
SHAPES = {
    "vectors": (48,),
    "patches": (sum(LAYOUT.sizes),),
    "pixels": (80, 80),
    "images": (64, 64, 3),
    "symbols": (9, 8),
}
CELL_GRIDS = {"vectors": list(GRIDS), "patches": ["vasr"], "images": ["vasr", "raven"]}
CASES = [
    (name, cell, grid)
    for name in reasoners.REGISTRY
    for cell in reasoners.find_reasoner_class(name).reads
    for grid in GRIDS
    if grid in CELL_GRIDS.get(cell, ["raven"])
    if reasoners.find_reasoner_class(name).grid in (None, GRIDS[grid][:2])
]


def build_model(name, task, options=None):
    """Return a new reasoner. DRNet gets two of its identical ViT layers; test_baselines.py runs all of them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(drnet, "DEPTH", 2)
        return reasoners.build_reasoner(name, task, options)


def make_cells(task, *size):
    """Return random cells [*size, *task.shape]."""
    if task.cell == "pixels":
        return torch.randint(256, (*size, *task.shape), dtype=torch.uint8)
    if task.cell == "images":  # a few squares of random colours on white
        blocks = torch.randint(256, (*size, 4, 4, 3)).masked_fill(torch.rand(*size, 4, 4, 1) < 0.8, 255).byte()
        return blocks.repeat_interleave(task.shape[0] // 4, -3).repeat_interleave(task.shape[1] // 4, -2)
    if task.cell == "symbols":  # one to four entities, in the first slots of a 3×3 layout
        slot = torch.arange(9).expand(*size, 9)
        levels = torch.randint(1, 3, (4, *size, 9))
        entities = torch.stack([1 + slot, *levels, 0 * slot, slot, 0 * slot + 9], dim=-1)
        return (entities * (slot <= torch.randint(4, (*size, 1)))[..., None]).byte()
    return torch.randn(*size, *task.shape)


def make_case(name, cell="vectors", grid="vasr", batch_size=4, **options):
    """Return a seeded reasoner that has observed random vectors, and a random batch for it."""
    torch.manual_seed(0)
    rows, columns, k, rule_count = GRIDS[grid]
    task = Task(rows, columns, k, cell, SHAPES[cell], rule_count, patches=LAYOUT if cell == "patches" else None)
    model = build_model(name, task, options)
    if model.reads_text:
        model.observe_text(torch.randn(len(model.phrases()), LAYOUT.vector))
    if cell in ("vectors", "patches"):
        model.observe(torch.randn(200, LAYOUT.vector))
    batch = Batch(
        make_cells(task, batch_size, task.panels - 1),
        make_cells(task, batch_size, k),
        torch.randint(k, (batch_size,)),
        torch.rand(batch_size, rule_count).round(),
    )
    if model.learns_from_symbols:
        symbols = make_cells(replace(task, cell="symbols"), batch_size, task.panels - 1 + k)
        batch = SymbolBatch(*batch, symbols, layout=torch.full((batch_size,), 2))
    return model, batch

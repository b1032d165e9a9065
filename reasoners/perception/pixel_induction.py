"""`pixel-induction`: small networks extract each panel's entities, and `induction` scores the candidates from them."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from reasoners.base import WHITE, Batch, IncompatibleReasonerError, Reasoner, Recipe, SymbolBatch, Task
from reasoners.perception.layouts import CONTEXT, FIRST_LEVELS, LAYOUTS, LINES, MAX_COMPONENTS, MAX_SLOTS
from reasoners.perception.losses import compute_rule_loss, compute_symbol_loss
from reasoners.perception.reader import LayoutReader, MeshReader, Reading, SlotReader, make_one_hot_mask
from reasoners.symbolic.descriptions import describe_matrix
from reasoners.symbolic.induction import Induction

SHAPE_RULES = 40  # the length of a rule vector without a mesh
MESH = MAX_COMPONENTS  # the mesh's component index


class PixelInduction(Reasoner):
    """A layout reader, a slot reader and an optional mesh reader, followed by `Induction`.

    Args:
        task: A 3×3 Raven task on pixels.
        supervision: What trains the readers: the training split's "symbols", or its "answers" and rule vectors.
    """

    reads = ("pixels",)
    grid = (3, 3)
    family = "raven"
    recipe = Recipe(epochs=2, min_steps=1500, batch_size=32, learning_rate=0.005, schedule="cosine", clip=5.0)

    def __init__(self, task: Task, supervision: str = "symbols") -> None:
        super().__init__(task)
        if supervision not in ("symbols", "answers"):
            raise IncompatibleReasonerError(f"option supervision must be symbols or answers, got {supervision!r}")
        self.learns_from_symbols = supervision == "symbols"
        has_mesh = task.rules > SHAPE_RULES
        if has_mesh and not self.learns_from_symbols:
            raise IncompatibleReasonerError("it cannot learn to read a mesh from answers. Omit --option supervision")
        side = task.shape[-1]
        self.layouts = LayoutReader(side)
        self.slots = SlotReader(side, ordinal=not self.learns_from_symbols)
        self.mesh = MeshReader(side) if has_mesh else None
        self.induction = Induction(replace(task, cell="symbols"))

    def read_slots(self, ink: Tensor, layout: Tensor) -> tuple[Reading, Tensor | None]:
        """Return logits for the slots of each `layout` [b] and for the mesh, from `ink` [b, panels, h, w]."""
        outputs = self.slots(ink, make_one_hot_mask(layout, len(LAYOUTS)))
        return self.slots.select_layout(outputs, layout), None if self.mesh is None else self.mesh(ink)

    def compute_entities(self, reading: Reading, lines: Tensor | None, layout: Tensor) -> tuple[Tensor, Tensor]:
        """Convert the outputs of `read_slots` to detached symbols.

        Returns:
            Symbols [b, panels, entities, 8] whose levels are expected values, and their variances [b, panels, entities,
            4].
        """
        means, variances = [], []
        for logits, first_level in zip(reading.levels, FIRST_LEVELS, strict=True):
            levels = first_level + torch.arange(logits.shape[-1], device=logits.device)
            probabilities = logits.softmax(-1)
            means.append((probabilities * levels).sum(-1))
            variances.append((probabilities * (levels - means[-1][..., None]).square()).sum(-1))
        filled = (reading.filled > 0).float()
        slot_counts = (self.slots.slots_of_layouts[layout] != self.slots.padding_slot).sum(-1)[:, None, :, None]
        component = torch.arange(MAX_COMPONENTS, device=filled.device)[:, None]
        slot = torch.arange(MAX_SLOTS, device=filled.device)
        angle = torch.zeros_like(filled)  # no rule applies to the angle
        cells = _stack_columns(filled, *means, angle, component, slot, slot_counts).flatten(2, 3)
        uncertainty = _stack_columns(*variances, angle).flatten(2, 3)
        if lines is not None:
            slot, zero = torch.arange(len(LINES), device=lines.device), torch.zeros_like(lines)
            mesh = _stack_columns((lines > 0).float(), zero, zero, zero, zero, zero + MESH, slot, zero + len(LINES))
            cells = torch.cat([cells, mesh], dim=2)
            uncertainty = F.pad(uncertainty, (0, 0, 0, len(LINES)))
        return cells.detach(), uncertainty.detach()

    def read_panels(self, context: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the symbols and variances of `compute_entities`, and each problem's predicted layout [b]."""
        ink = _compute_ink(context, candidates)
        layout = self.layouts(ink[:, :CONTEXT]).argmax(1)
        return *self.compute_entities(*self.read_slots(ink, layout), layout), layout

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        cells, variances, _ = self.read_panels(context, candidates)
        return self.induction.score_symbols(cells, variances)

    def describe_relations(self, context: Tensor, answer: Tensor) -> list[str]:
        cells, variances, layout = self.read_panels(context[None], answer[None, None])
        names = [component.name for component in LAYOUTS[int(layout)]]
        return describe_matrix(self.induction, cells, variances, dict(enumerate(names)) | {MESH: "mesh"})

    def loss(self, batch: Batch | SymbolBatch) -> Tensor:
        ink = _compute_ink(batch.context, batch.candidates)
        if self.learns_from_symbols:
            assert isinstance(batch, SymbolBatch)
            layout = batch.layout
            reading, lines = self.read_slots(ink, layout)
            perception_loss = F.cross_entropy(self.layouts(ink[:, :CONTEXT]).float(), layout)
            perception_loss = perception_loss + compute_symbol_loss(reading, lines, batch.symbols)
        else:
            perception_loss, layout, reading = compute_rule_loss(
                self.slots, self.layouts, ink, batch.answer, batch.rules
            )
            lines = None
        # The entities are detached, so this term trains only `induction`.
        scores = self.induction.score_symbols(*self.compute_entities(reading, lines, layout))
        return perception_loss + F.cross_entropy(scores, batch.answer)


def _compute_ink(context: Tensor, candidates: Tensor) -> Tensor:
    """Return the darkness [b, 8 + k, h, w] of all panels, from 0 (white) to 1."""
    return (WHITE - torch.cat([context, candidates], dim=1)) / WHITE


def _stack_columns(*columns: Tensor) -> Tensor:
    return torch.stack([column.float() for column in torch.broadcast_tensors(*columns)], dim=-1)

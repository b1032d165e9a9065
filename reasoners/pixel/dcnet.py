"""DCNet: the dual-contrast network (Zhuo and Kankanhalli 2021)."""

import torch
from torch import Tensor, nn

from reasoners.base import Task
from reasoners.pixel.panels import scale_panels
from reasoners.pixel.resnet import (
    CHANNELS,
    CONTEXT,
    Block,
    Contrastive,
    Stem,
    build_conv_bn,
    flatten_problems,
    group_by_problem,
)

SIZE = 96
HIDDEN = 8 * CHANNELS
DROPOUT = 0.5


class DCNet(Contrastive):
    """Contrasts each completed row with the context rows (rule contrast) and with the others (choice contrast)."""

    cells: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.register_buffer("cells", torch.arange(9).view(3, 3), persistent=False)
        self.lines = nn.Sequential(Stem(3), Block(CHANNELS))
        self.contrasts = nn.ModuleList(build_conv_bn(channels, channels) for channels in (2 * CHANNELS, 4 * CHANNELS))
        self.blocks = nn.ModuleList(Block(channels) for channels in (2 * CHANNELS, 4 * CHANNELS))
        self.score = nn.Sequential(nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Dropout(DROPOUT), nn.Linear(HIDDEN, 1))

    def apply_dual_contrast(self, panels: Tensor, grid: Tensor) -> Tensor:
        """Return each candidate's features [b, k, 512].

        Args:
            panels: [b, 8 + k, h, w].
            grid: Panel indices [3, 3], whose rows are the lines to compare. Transpose it to compare columns.
        """
        b = len(panels)
        k = panels.shape[1] - CONTEXT
        candidates = torch.arange(CONTEXT, CONTEXT + k, device=grid.device)[:, None]
        lines = torch.cat([grid[:2], torch.cat([grid[2, :2].expand(k, -1), candidates], dim=1)])
        context_lines, x = group_by_problem(self.lines(panels[:, lines].flatten(0, 1)), b).split([2, k], dim=1)
        x = x - context_lines.mean(1, keepdim=True)
        for contrast, block in zip(self.contrasts, self.blocks, strict=True):
            common = group_by_problem(contrast(flatten_problems(x.mean(1, keepdim=True))), b)
            x = group_by_problem(block(flatten_problems(x - common)), b)
        return x.mean((2, 3))

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        panels = scale_panels(context, candidates, SIZE)
        # Rows and columns share all weights, but each has separate batch statistics.
        x = self.apply_dual_contrast(panels, self.cells) + self.apply_dual_contrast(panels, self.cells.T)
        return self.score(x).squeeze(-1)

"""CoPINet: contrastive perceptual inference (Zhang et al. 2019)."""

import torch
from torch import Tensor, nn

from reasoners.base import Task
from reasoners.ops.kernels import build_mlp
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

ATTRIBUTES = 10
RULES = 6  # per attribute
BIAS = 64  # the width of the rule bias
BY_COLUMNS = (0, 3, 6, 1, 4, 7, 2, 5)  # the context panels in column-major order
LINE_EPS = 64.0  # the authors' batch norms for rows and columns have this epsilon


class Lines(nn.Module):
    """A stem, then one layer for rows and one for columns, applied to the sum of a line's panels."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = Stem(1)
        self.rows = build_conv_bn(CHANNELS, CHANNELS, eps=LINE_EPS)
        self.columns = build_conv_bn(CHANNELS, CHANNELS, eps=LINE_EPS)

    def forward(self, panels: Tensor) -> Tensor:
        """Return the sum of each completed grid's lines: [b, 8 + k, h, w] -> [b, k, h / 4, w / 4, 64].

        Without candidates it is the sum of the two complete rows and columns, [b, 1, ...].
        """
        b = len(panels)
        k = panels.shape[1] - CONTEXT
        x = group_by_problem(self.stem(panels.flatten(0, 1)[:, None]), b)
        *context, candidates = x.split([1] * CONTEXT + [k], dim=1)
        total = x.new_zeros(())
        for layer, order in ((self.rows, range(CONTEXT)), (self.columns, BY_COLUMNS)):
            p = [context[i] for i in order]
            lines = torch.cat([p[0] + p[1] + p[2], p[3] + p[4] + p[5], p[6] + p[7] + candidates], dim=1)
            first, second, third = group_by_problem(layer(flatten_problems(lines)).relu_(), b).split([1, 1, k], dim=1)
            total = total + (first + second + third if k else first + second)
        return total


class CoPINet(Contrastive):
    """A perception branch with two contrast modules, conditioned on the rules that an inference branch predicts."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.perception = Lines()
        self.inference = Lines()
        self.predict_rules = nn.Linear(CHANNELS, ATTRIBUTES * RULES)
        self.rule_basis = nn.Linear(RULES, BIAS, bias=False)
        self.biases = nn.ModuleList(build_mlp(BIAS, BIAS, BIAS) for _ in range(2))
        self.contrasts = nn.ModuleList(
            build_conv_bn(channels + BIAS, channels) for channels in (CHANNELS, 2 * CHANNELS)
        )
        self.blocks = nn.ModuleList(Block(channels) for channels in (CHANNELS, 2 * CHANNELS))
        self.score = build_mlp(4 * CHANNELS, 4 * CHANNELS, 1)

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        b = len(context)
        panels = scale_panels(context, candidates)
        rules = self.predict_rules(self.inference(panels[:, :CONTEXT]).mean((1, 2, 3))).view(b, ATTRIBUTES, RULES)
        bias = self.rule_basis(rules.softmax(-1)).sum(1)
        x = self.perception(panels)
        for transform, contrast, block in zip(self.biases, self.contrasts, self.blocks, strict=True):
            bias_map = transform(bias)[:, None, None, None].expand(b, 1, *x.shape[2:4], -1)
            common = contrast(flatten_problems(torch.cat([x.sum(1, keepdim=True), bias_map.to(x)], dim=-1)))
            x = group_by_problem(block(flatten_problems(x - group_by_problem(common, b))), b)
        return self.score(x.mean((2, 3))).squeeze(-1)

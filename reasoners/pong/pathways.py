"""PoNG's pathways block. Tensors are channels-last: [n, length, channels]."""

from torch import Tensor, nn

from reasoners.ops.grids import PooledGrids
from reasoners.ops.group_conv import Grouping, apply_group_conv, sum_and_pool
from reasoners.ops.norm import BatchNorm, LazyNorm

CHANNELS = 32
KERNEL = 7


class Layer(nn.Module):
    """A convolution shared over groups of channels or pairs of groups, ReLU and batch norm."""

    def __init__(self, inputs: int, grouping: Grouping) -> None:
        super().__init__()
        self.grouping = grouping
        self.conv = nn.Conv1d(inputs // grouping.groups * grouping.arity, CHANNELS, KERNEL, padding=KERNEL // 2)
        self.bn = BatchNorm(CHANNELS)


class Block(nn.Module):
    """The layers of the pathways P1 to P4, whose outputs are summed.

    Args:
        inputs: The number of input channels.
        depth: The number of layers in each of P2 to P4.
        p3_groups: The number of channel groups in P3.
        p4_groups: The number of channel groups in P4.
        pathways: The numbers of the enabled pathways, such as "1234".
        tcn: Whether P3 and P4 use task context normalisation.
    """

    def __init__(self, inputs: int, depth: int, p3_groups: int, p4_groups: int, pathways: str, tcn: bool) -> None:
        super().__init__()
        self.p1 = nn.Conv1d(inputs, CHANNELS, 1, bias=False) if "1" in pathways else None
        groupings = {
            "2": Grouping(),  # all channels at once
            "3": Grouping(p3_groups, arity=1, tcn=tcn),  # each group
            "4": Grouping(p4_groups, arity=2, tcn=tcn),  # each pair of groups
        }
        self.pathways: list[list[Layer]] = []
        for number, grouping in groupings.items():
            if number in pathways:
                layers = [Layer(inputs, grouping) for _ in range(depth)]
                self.pathways.append(layers)
                self.add_module(f"p{number}", nn.ModuleList(layers))


class FirstBlock(Block):
    """One layer deep. Its input channels are the panels of the grid that a candidate completes."""

    def __init__(self, panels: int, pathways: str, tcn: bool) -> None:
        groups = 2 if panels == 4 else 3
        super().__init__(panels, depth=1, p3_groups=groups, p4_groups=groups, pathways=pathways, tcn=tcn)

    def forward(self, context: Tensor, candidates: Tensor, stride: int) -> Tensor:
        """Return the pooled output: [b, panels - 1, d], [b, k, d] -> [b·k, d / stride, 32]."""
        grids = PooledGrids(context, candidates, stride)
        total = grids.apply_pointwise(self.p1)
        for (layer,) in self.pathways:
            y = grids.apply_group_conv(layer.conv, layer.bn, layer.grouping)
            total = (total + y.shift).addcmul(y.raw, y.scale)
        return total


class LaterBlock(Block):
    """Two layers deep, on the output of the previous block."""

    def __init__(self, pathways: str, tcn: bool) -> None:
        super().__init__(CHANNELS, depth=2, p3_groups=8, p4_groups=4, pathways=pathways, tcn=tcn)

    def forward(self, x: Tensor, stride: int) -> Tensor:
        """Return the pooled output: [n, length, 32] -> [n, length / stride, 32]."""
        x = x.contiguous()
        outputs: list[LazyNorm] = []
        for first, second in self.pathways:
            y = apply_group_conv(x, first.conv, first.bn, first.grouping)
            outputs.append(apply_group_conv(y, second.conv, second.bn, second.grouping))
        return sum_and_pool(x, self.p1, outputs, stride)

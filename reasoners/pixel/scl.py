"""SCL: the scattering compositional learner (Wu et al. 2020)."""

from torch import Tensor, nn

from reasoners.base import Task
from reasoners.ops.conv import build_conv_bn_relu
from reasoners.ops.kernels import Linear, build_mlp
from reasoners.pixel.panels import SIZE, WithRuleHead, Z, build_completed_grids, scale_panels

CHANNELS = 32
FEATURES = 80  # of each channel's map, and later of the whole panel
GROUPS = 10  # feature groups that share the attribute network
RELATIONS = 5  # per feature


class FeedForward(nn.Module):
    """A residual block."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.path = nn.Sequential(Linear(width, width), nn.ReLU(), nn.LayerNorm(width), Linear(width, width))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.path(x)


class SCL(WithRuleHead):
    """An object network, an attribute network and a relationship network, each shared over groups of features."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        half = CHANNELS // 2
        self.convolutions = nn.Sequential(
            build_conv_bn_relu(1, half, stride=2, bias=True),
            build_conv_bn_relu(half, half, bias=True),
            build_conv_bn_relu(half, CHANNELS, bias=True),
            build_conv_bn_relu(CHANNELS, CHANNELS, bias=True),
        )
        self.objects = nn.Sequential(Linear((SIZE // 2) ** 2, FEATURES), nn.ReLU(), FeedForward(FEATURES))
        self.attributes = build_mlp(CHANNELS * FEATURES // GROUPS, 128, FEATURES // GROUPS)
        self.mix_attributes = FeedForward(FEATURES)
        self.relate = nn.Sequential(
            Linear(task.panels, 64), nn.ReLU(inplace=True), Linear(64, 32), nn.ReLU(inplace=True), Linear(32, RELATIONS)
        )
        self.mix_relations = FeedForward(FEATURES * RELATIONS)
        self.project = Linear(FEATURES * RELATIONS, Z)

    def encode_panels(self, panels: Tensor) -> Tensor:
        """Return each panel's attributes: [n, 1, 80, 80] -> [n, 80]."""
        x = self.objects(self.convolutions(panels).flatten(2))  # [n, channels, features]
        groups = x.unflatten(2, (GROUPS, -1)).transpose(1, 2).flatten(2)  # each has a slice of every channel
        return self.mix_attributes(self.attributes(groups).flatten(1))

    def embed_candidates(self, context: Tensor, candidates: Tensor) -> Tensor:
        b, k = candidates.shape[:2]
        panels = scale_panels(context, candidates).flatten(0, 1)[:, None]
        grids = build_completed_grids(self.encode_panels(panels).unflatten(0, (b, -1)), k)
        relations = self.relate(grids.transpose(1, 2))  # one network, shared by all attributes
        return self.project(self.mix_relations(relations.flatten(1))).unflatten(0, (b, k))

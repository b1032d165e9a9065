"""The pretrained network. It reads only similarities, so it depends on neither the backbone nor the subject matter."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reasoners.adaptive.channels import AXIS_RANGES, Source

WIDTH, HEAD_COUNT, POOL_COUNT = 48, 16, 4
MAX_DESCRIPTORS = 16  # of one source
VARIANT_COUNT = 2 + len(AXIS_RANGES)
STATISTIC_COUNT, BASELINE_COUNT = 4, 2
SIMILARITY_GAIN = 16
FACETS_WEIGHT = 1.0  # added outside the ranking losses: on a set that training left out, the sum beats either part
SWAP_B_AND_C = [0, 2, 1]


class Evidence(NamedTuple):
    """The scorer's input for b queries, k candidates and c channels."""

    context: Tensor  # [b, c, 3], the similarities BC, AB and AC
    candidates: Tensor  # [b, 3, c, k], the similarities AX, BX and CX
    baselines: Tensor  # [b, BASELINE_COUNT, k], the scores of `direction` and of `facets` (0 without a text tower)
    statistics: Tensor  # [b, c, STATISTIC_COUNT], the similarities' log scale and skew; a facet's weight, reliability
    identities: Tensor  # [c, 3], each channel's source, descriptor and variant


class Scorer(nn.Module):
    """A, B and C alone give weights for every channel's similarities; a candidate's weighted sums give its score.

    A : B :: C : X is the same analogy as A : C :: B : X, so both readings are scored and added.
    """

    def __init__(self) -> None:
        super().__init__()
        self.descriptor_embedding = nn.Embedding(len(Source) * MAX_DESCRIPTORS, WIDTH)
        self.variant_embedding = nn.Embedding(len(Source) * VARIANT_COUNT, WIDTH)
        for embedding in (self.descriptor_embedding, self.variant_embedding):
            nn.init.normal_(embedding.weight, std=0.1)
        self.channel_input = nn.Linear(8 + STATISTIC_COUNT, WIDTH)
        self.channel_hidden = nn.Linear(WIDTH, WIDTH)
        self.attention = nn.Linear(WIDTH, POOL_COUNT)
        self.query_hidden = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.SiLU())
        self.query_to_channel = nn.Linear(WIDTH, WIDTH)
        self.gain = nn.Linear(WIDTH, 1)
        self.similarity_weights = nn.Linear(WIDTH, 2 * 3 * HEAD_COUNT, bias=False)
        self.baseline_weights = nn.Linear(WIDTH, (BASELINE_COUNT + 1) * HEAD_COUNT)
        with torch.no_grad():  # training starts from the baselines' scores
            self.similarity_weights.weight *= 0.1
            self.baseline_weights.bias[:BASELINE_COUNT] = torch.tensor([0.5, 1.5])
        self.head_hidden = nn.Linear(HEAD_COUNT, 2 * HEAD_COUNT)
        self.head_output = nn.Linear(2 * HEAD_COUNT, 1)
        self.calibration = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, 2))

    def _encode_context(self, evidence: Evidence) -> tuple[Tensor, Tensor]:
        """Return the state of each reading's channels [b, 2, c, WIDTH], and of each reading [b, 2, WIDTH]."""
        source, descriptor, variant = evidence.identities.unbind(1)
        embeddings = self.descriptor_embedding(source * MAX_DESCRIPTORS + descriptor)
        embeddings = embeddings + self.variant_embedding(source * VARIANT_COUNT + variant)
        readings = torch.stack([evidence.context, evidence.context[..., SWAP_B_AND_C]], dim=1)
        statistics = evidence.statistics[:, None].expand(-1, 2, -1, -1)
        _, ab, ac = readings.split(1, dim=-1)
        contrast = [(4 * (ac - ab)).tanh(), 2 * (ac - ab).abs()]
        inputs = torch.cat([2 * readings, 2 * readings.relu().square(), *contrast, 2 * statistics], dim=-1)
        channels = F.silu(self.channel_input(inputs) + embeddings)
        channels = self.channel_hidden(channels) + embeddings
        attention = (2 * self.attention(channels)).mT.softmax(-1)  # [b, 2, POOL_COUNT, c]
        pooled = (attention @ channels.relu()).unflatten(-1, (POOL_COUNT, -1))
        summary = pooled.diagonal(dim1=2, dim2=3).flatten(2)
        query = self.query_hidden(torch.cat([summary, 2 * (summary - summary.flip(1))], dim=-1))
        return F.silu(channels + self.query_to_channel(query)[:, :, None]), query

    def forward(self, evidence: Evidence) -> tuple[Tensor, Tensor]:
        """Return the scores that the ranking losses train, and the logit that each candidate is right, both [b, k]."""
        channels, query = self._encode_context(evidence)
        # In the second reading, the layer's outputs for B apply to C, and those for C to B.
        layer = self.similarity_weights.weight.T.reshape(WIDTH, 2, 3, HEAD_COUNT)
        layers = torch.stack([layer, layer[:, :, SWAP_B_AND_C]]).flatten(2)
        gains = (2 * self.gain(channels)).softmax(2)
        weights = (gains * channels @ layers).unflatten(-1, (2, 3, HEAD_COUNT))  # [b, reading, c, power, term, head]
        weights = weights.permute(3, 0, 1, 5, 4, 2).flatten(4).flatten(2, 3) * SIMILARITY_GAIN
        similarities = evidence.candidates.flatten(1, 2)
        heads = weights[0] @ similarities + weights[1] @ similarities.relu().square_()
        baseline_weights = self.baseline_weights(query).view(len(query), 2 * HEAD_COUNT, -1)
        heads = heads + baseline_weights @ F.pad(evidence.baselines, (0, 0, 0, 1), value=1)
        heads = heads.unflatten(1, (2, HEAD_COUNT)).mT  # [b, 2, k, head]
        scores = (heads[..., 0] + self.head_output(F.silu(self.head_hidden(heads)))[..., 0]).sum(1)
        slope, offset = self.calibration(query.mean(1)).split(1, dim=-1)
        return scores, F.softplus(slope) * (scores + FACETS_WEIGHT * evidence.baselines[:, 1]) + offset

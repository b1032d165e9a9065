"""PCA of a backbone's vectors, fitted to unlabelled training images."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reasoners.ops.kernels import linear

MIN_VARIANCE = 1e-12
MIN_VARIANCE_RATIO = 1e-3  # to the first axis; limits the gain of axes that few vectors leave undetermined
WHITENING_POWER = 0.25


class Basis(nn.Module):
    """Normalises and centres vectors, then projects them onto the first `rank` principal axes.

    Before `fit_axes` is called, it returns the first `rank` components of the normalised vectors.
    """

    mean: Tensor
    axes: Tensor

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.rank = min(rank, width)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("axes", torch.eye(self.rank, width))

    def fit_axes(self, vectors: Tensor) -> Tensor:
        """Fit the mean and axes to `vectors` [n, d], and return the axes' variances [rank] in descending order."""
        unit = F.normalize(vectors.cpu().double(), dim=-1)
        mean = unit.mean(0)
        self.mean.copy_(mean.to(self.mean.dtype))
        variances, axes = torch.linalg.eigh((unit - mean).T @ (unit - mean) / len(unit))
        axes = axes.T.flip(0)[: self.rank]
        # Fix each eigenvector's sign, which is arbitrary and would differ between machines.
        signs = axes.gather(1, axes.abs().argmax(1, keepdim=True)).sign()
        self.axes.copy_((axes * signs).to(self.axes.dtype))
        return variances.flip(0)[: self.rank].clamp(min=MIN_VARIANCE).to(self.axes)

    def fit_whitened_axes(self, vectors: Tensor) -> None:
        """Like `fit_axes`, and scale the axes so that the coordinates are partly whitened."""
        variances = self.fit_axes(vectors)
        self.axes *= (variances / variances[0] + MIN_VARIANCE_RATIO)[:, None] ** -WHITENING_POWER

    def forward(self, vectors: Tensor) -> Tensor:
        return linear(F.normalize(vectors, dim=-1) - self.mean, self.axes)

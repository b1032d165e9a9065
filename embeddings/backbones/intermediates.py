"""Extract intermediate layers and the patch grid along with the pooled vector, in one forward pass."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from embeddings.backbones.loading import LoadedBackbone
from embeddings.backbones.names import BackboneRequest
from embeddings.runtime.errors import UserError

IMAGE_SIDE = 64  # of the downscaled image that is stored with the patches, in pixels
FP16_MAX = torch.finfo(torch.float16).max


class IntermediateFeatures(nn.Module):
    """Map normalised images [b, 3, h, w] to flat features [b, width].

    A row starts with the pooled vector, concatenated with the spatial mean of each requested layer. With "patches"
    pooling, the patch grid [rows, columns, channels] follows, and then the image [3, side, side] in the range 0 to 1.
    """

    def __init__(self, network: nn.Module, request: BackboneRequest, loaded: LoadedBackbone) -> None:
        super().__init__()
        if not hasattr(network, "forward_intermediates"):
            raise UserError(
                f"--backbone {request.name} does not support --pooling patches or --layers. "
                "Choose another backbone, such as dinov2-s."
            )
        self.network: Any = network
        self.request = request
        self.mean = nn.Buffer(torch.tensor(loaded.mean)[:, None, None])
        self.std = nn.Buffer(torch.tensor(loaded.std)[:, None, None])
        self.layout: tuple[int, ...] = ()  # as `BackboneSpec.patches`; known after the first pass

    def _compute_intermediates(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the backbone's vectors, and [b, channels, rows, columns] for each layer."""
        indices = [layer - 1 for layer in self.request.layers] or [-1]
        try:
            if self.request.library != "open_clip":
                last, layers = self.network.forward_intermediates(x, indices=indices, norm=True)
                return self.network.forward_head(last), layers
            outputs = self.network.forward_intermediates(x, indices=indices, normalize_intermediates=True)
            return outputs["image_features"], outputs["image_intermediates"]
        except (AssertionError, IndexError) as error:
            raise UserError(f"{self.request.name} has no layer {max(indices) + 1}. Choose lower --layers.") from error

    def forward(self, x: Tensor) -> Tensor:
        vector, layers = self._compute_intermediates(x)
        if self.request.layers:
            parts = [vector, *(layer.mean((2, 3)) for layer in layers)]
            vector = torch.cat([F.normalize(part.float(), dim=1) for part in parts], dim=1)
        if self.request.pooling != "patches":
            return vector
        size = layers[-1].shape[2:]
        grid = torch.cat([_resize_feature_maps(layer, size) for layer in layers], dim=1).permute(0, 2, 3, 1)
        thumbnail = _resize_feature_maps(x * self.std + self.mean, (IMAGE_SIDE, IMAGE_SIDE))
        self.layout = (vector.shape[1], *grid.shape[1:], IMAGE_SIDE)
        return torch.cat([part.flatten(1).float() for part in (vector, grid, thumbnail)], 1).clamp(-FP16_MAX, FP16_MAX)


def _resize_feature_maps(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    return maps if maps.shape[2:] == size else F.interpolate(maps.float(), size, mode="bilinear", antialias=True)

"""Refinement of approximate affine maps on the images' pixels. `maps.py` defines the coordinates."""

import torch
import torch.nn.functional as F
from torch import Tensor

from reasoners.patch.maps import blur_images, make_grid_points, resize_images, warp_images

STAGES = ((16, 0.7, 2), (32, 0.6, 3))  # coarse to fine: (side in pixels, blur sigma, step count)
MAX_STEP = 0.3


def _fit_ellipse(salience: Tensor) -> tuple[Tensor, Tensor]:
    """Return the centroid [b, 1, 1, 2] of `salience` [b, s, s], and the square root [b, 1, 2, 2] of its covariance."""
    points = make_grid_points(salience.shape[-2], salience.shape[-1], salience)[:, :2]
    weights = F.normalize(salience.flatten(1) + 1e-6, p=1, dim=1)[..., None]
    centre = (weights * points).sum(1, keepdim=True)
    eye = torch.eye(2, device=salience.device)
    covariance = (weights * (points - centre)).mT @ (points - centre) + 1e-4 * eye
    root_determinant = _compute_determinant(covariance).sqrt()[:, None, None]
    trace = (covariance * eye).sum((1, 2), keepdim=True)
    root = (covariance + root_determinant * eye) / (trace + 2 * root_determinant).sqrt()
    return centre[:, None], root[:, None]


def _compute_determinant(matrix: Tensor) -> Tensor:
    return matrix[..., 0, 0] * matrix[..., 1, 1] - matrix[..., 0, 1] * matrix[..., 1, 0]


def _project_to_orthogonal(matrix: Tensor) -> Tensor:
    """Return the rotation or reflection nearest to each `matrix` [..., 2, 2]."""
    a, b, c, d = matrix.flatten(-2).unbind(-1)
    sign = torch.where(_compute_determinant(matrix) < 0, -1.0, 1.0)
    cos, sin = F.normalize(torch.stack([a + sign * d, b - sign * c]), dim=0)
    return torch.stack([cos, sin, -sign * sin, sign * cos], dim=-1).unflatten(-1, (2, 2))


def match_outlines(maps: Tensor, original: Tensor, edited: Tensor) -> Tensor:
    """Adjust each map so that it aligns the two images' salience ellipses exactly.

    Args:
        maps: [b, m, 3, 2].
        original: Salience [b, s, s] of the original images.
        edited: Salience [b, s, s] of the edited images.
    """
    original_centre, original_root = _fit_ellipse(original)
    edited_centre, edited_root = _fit_ellipse(edited)
    rotation = _project_to_orthogonal(edited_root @ maps[..., :2, :] @ torch.linalg.inv_ex(original_root).inverse)
    linear = torch.linalg.inv_ex(edited_root).inverse @ rotation @ original_root
    return torch.cat([linear, original_centre - edited_centre @ linear], dim=-2)


def compute_symmetric_maps(best: Tensor, original: Tensor) -> Tensor:
    """Return the maps [b, 3, 3, 2] that are equivalent to `best` for an object symmetric about its principal axes.

    Args:
        best: [b, 1, 3, 2].
        original: Salience [b, s, s] of the original images.
    """
    centre, root = _fit_ellipse(original)
    angle = torch.atan2(2 * root[..., 0, 1], root[..., 0, 0] - root[..., 1, 1])  # twice the major axis's angle
    mirror = torch.stack([angle.cos(), angle.sin(), angle.sin(), -angle.cos()], dim=-1).unflatten(-1, (2, 2))
    symmetries = torch.cat([mirror, -mirror, -mirror @ mirror], dim=1)
    return best @ symmetries + F.pad(centre - centre @ symmetries, (0, 0, 2, 0))


def refine_maps(maps: Tensor, original: Tensor, edited: Tensor) -> Tensor:
    """Refine `maps` [b, m, 3, 2] by contrast-invariant Lucas-Kanade steps on greyscale images [b, 1, s, s]."""
    for side, sigma, steps in STAGES:
        source, target = (blur_images(resize_images(image, side, side), sigma) for image in (original, edited))
        dy, dx = torch.gradient(source, spacing=2 / side, dim=(2, 3))
        source, target = torch.cat([source, dx, dy], dim=1), target.flatten(1)[:, None]
        for _ in range(steps):
            maps = maps + _compute_gauss_newton_step(maps, source, target).clamp(-MAX_STEP, MAX_STEP)
    return maps


def _compute_gauss_newton_step(maps: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """Return the update [b, m, 3, 2] of `maps`.

    Args:
        maps: [b, m, 3, 2].
        source: [b, 3, s, s], the original image and its x and y gradients.
        target: [b, 1, s²], the edited image.
    """
    warped, in_view = warp_images(source, maps)
    count = in_view.sum(-1, keepdim=True) + 1
    actual, expected = ((x - (x * in_view).sum(-1, keepdim=True) / count) * in_view for x in (warped[:, :, 0], target))
    contrast = actual.norm(dim=-1, keepdim=True) / (expected.norm(dim=-1, keepdim=True) + 1e-6)
    error = expected * contrast - actual

    # The Jacobian's rows are x, y and 1 times each gradient, so its products are moments of the gradients' products.
    points = make_grid_points(source.shape[-2], source.shape[-1], source)
    gradients = warped[:, :, 1:] * in_view[:, :, None]  # [b, m, 2, n]
    moments = (gradients[:, :, :, None] * gradients[:, :, None]) @ (points[:, :, None] * points[:, None]).flatten(1)
    hessian = moments.unflatten(-1, (3, 3)).permute(0, 1, 4, 2, 5, 3).reshape(*maps.shape[:2], 6, 6)
    hessian = hessian + (1e-3 * hessian + 1e-4) * torch.eye(6, device=maps.device)
    slope = ((gradients * error[:, :, None]) @ points).mT.flatten(2)
    return torch.linalg.solve_ex(hessian, slope[..., None]).result.reshape(maps.shape)

"""`correspondence` on synthetic patch features, which encode a patch's mean colour and so are rotation-invariant."""

import pytest
import torch
import torch.nn.functional as F

import reasoners
from reasoners.base import PatchLayout, Task
from reasoners.patch import maps

LAYOUT = PatchLayout(vector=24, rows=16, columns=16, channels=24, side=64)
MODEL = reasoners.build_reasoner("correspondence", Task(2, 2, 3, "patches", (sum(LAYOUT.sizes),), patches=LAYOUT))


def make_cells(*images):
    images = torch.stack(images)
    means = F.avg_pool2d(images, 4).permute(0, 2, 3, 1)
    phases = (means[..., None] * torch.tensor([5.0, 9, 17, 29])).flatten(3)
    grid = torch.cat([phases.cos(), phases.sin()], dim=-1)
    return torch.cat([grid.mean((1, 2)), grid.flatten(1), images.flatten(1)], dim=1)[None]


def make_image():
    return F.interpolate(torch.rand(1, 3, 9, 9), 64, mode="bicubic")[0].clamp(0, 1)


def warp_image(image, affine):
    return maps.warp_images(image[None], affine[None, None])[0].view(3, 64, 64)


def sample_map():
    angle, zoom = torch.rand(()) * 6.28, 0.6 + 0.25 * torch.rand(())
    linear = zoom * torch.tensor([[angle.cos(), angle.sin()], [-angle.sin(), angle.cos()]])
    linear[0] *= torch.randn(()).sign()
    return torch.cat([linear, 0.2 * torch.rand(1, 2) - 0.1])


@pytest.mark.parametrize("seed", range(8))
def test_recovers_rotation_scale_shift_and_reflection(seed):
    torch.manual_seed(seed)
    a, c, true_map = make_image(), make_image(), sample_map()
    context = make_cells(a, warp_image(a, true_map), c)
    candidates = make_cells(warp_image(c, sample_map()), warp_image(c, true_map), c)
    estimated_map = MODEL.find_edit(*MODEL._extract_features(context, candidates)[:2]).best
    torch.testing.assert_close(estimated_map[0, 0], true_map, atol=0.03, rtol=0)
    assert MODEL(context, candidates).argmax() == 1


@pytest.mark.parametrize("shade", [0.0, 0.5, 1.0])
def test_blank_images_get_finite_scores(shade):
    torch.manual_seed(0)
    blank, other = torch.full((3, 64, 64), shade), make_image()
    for context in (make_cells(blank, blank, blank), make_cells(blank, other, blank), make_cells(other, blank, other)):
        assert MODEL(context, make_cells(blank, other, blank)).isfinite().all()


@pytest.mark.parametrize("size", [(16, 16), (7, 12), (14, 5)])
def test_resize_computes_exact_means(size):
    images = torch.rand(2, 32, 32, generator=torch.Generator().manual_seed(0))
    upsampled = images.repeat_interleave(size[0], 1).repeat_interleave(size[1], 2)
    torch.testing.assert_close(
        maps.resize_images(images, *size), F.avg_pool2d(upsampled.double(), 32).float(), atol=1e-5, rtol=0
    )

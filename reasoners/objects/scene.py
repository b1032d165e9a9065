"""The objects of all panels of a problem, as arrays of measurements."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from reasoners.objects.foreground import Foreground
from reasoners.objects.segmentation import segment_panel

SAMPLE_COUNT = 96  # points on each contour
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
HARMONIC_COUNT = 10
# A harmonic below MIN_AMPLITUDE + PIXEL_AMPLITUDE / radius is digitisation noise.
MIN_AMPLITUDE, PIXEL_AMPLITUDE = 0.022, 0.3


@dataclass(frozen=True)
class Scene:
    """m objects. Each array has m rows, and lengths are in working pixels."""

    panel_count: int
    context_count: int
    contours: list[np.ndarray]
    panel: np.ndarray
    layer: np.ndarray
    depth: np.ndarray
    hole_count: np.ndarray
    ink_area: np.ndarray
    shade: np.ndarray
    colour: np.ndarray  # [m, 3], scaled so that the largest channel is 1
    rgb: np.ndarray  # [m, 3]: the colour of the ink, from 0 to 1
    ink_contrast: np.ndarray
    box: np.ndarray  # [m, 4]: left, top, right, bottom
    centre: np.ndarray  # [m, 2], of the enclosing circle
    radius: np.ndarray  # of the enclosing circle
    area: np.ndarray  # of the silhouette
    harmonics: np.ndarray  # complex [m, HARMONIC_COUNT]; a rotation by t multiplies harmonic h by exp(i h t)
    shape: np.ndarray  # [m, d], invariant to position, size, rotation and reflection
    corner_count: np.ndarray  # the order of the strongest harmonic, or 0 for a round object

    @property
    def in_context(self) -> np.ndarray:
        return self.panel < self.context_count


def build_scene(foreground: Foreground, context_count: int) -> Scene:
    """Segment and measure each panel of `foreground`."""
    panels = [segment_panel(foreground, index) for index in range(len(foreground.contrast))]
    segments = [segment for panel in panels for segment in panel]
    contours = [segment.contour for segment in segments]
    circles = np.array([(*centre, radius) for centre, radius in map(cv2.minEnclosingCircle, contours)]).reshape(-1, 3)
    layer, depth, hole_count, ink_area, shade = np.array([segment[1:6] for segment in segments]).reshape(-1, 5).T
    colour = np.array([segment.colour for segment in segments]).reshape(-1, 3)
    points = np.array([_sample_contour(contour) for contour in contours]).reshape(-1, SAMPLE_COUNT, 2)
    area, harmonics, spread = _compute_moments(points[..., 0] + 1j * points[..., 1])
    amplitudes = np.abs(harmonics)
    return Scene(
        len(panels),
        context_count,
        contours,
        np.repeat(np.arange(len(panels)), [len(panel) for panel in panels]),
        layer=layer,
        depth=depth,
        hole_count=hole_count,
        ink_area=ink_area,
        shade=shade,
        colour=colour / colour.max(1, keepdims=True).clip(min=1),
        rgb=np.abs(foreground.background - colour) / 255,
        ink_contrast=(colour @ LUMA_WEIGHTS).clip(min=1),
        box=np.hstack([points.min(1), points.max(1)]),
        centre=circles[:, :2],
        radius=circles[:, 2],
        area=area,
        harmonics=harmonics,
        shape=np.column_stack([np.arcsinh((amplitudes - 0.02).clip(min=0) / 0.12), 2 * np.log(spread)]),
        corner_count=np.where(
            amplitudes[:, 1:].max(1) > MIN_AMPLITUDE + PIXEL_AMPLITUDE / circles[:, 2],
            2 + amplitudes[:, 1:].argmax(1),
            0,
        ),
    )


def copy_objects(
    scene: Scene, indices: np.ndarray, panels: np.ndarray, layers: np.ndarray, offsets: np.ndarray
) -> Scene:
    """Return a scene of the objects `indices`, each with its entry of `panels`, `layers` and `offsets`."""
    arrays = {name: value[indices] for name, value in vars(scene).items() if isinstance(value, np.ndarray)}
    arrays |= {"panel": panels, "centre": arrays["centre"] + offsets, "box": arrays["box"] + np.tile(offsets, 2)}
    for copy in np.flatnonzero(layers != arrays["layer"]):  # it takes the colour of a context object in its new layer
        donor = (scene.ink_area * (scene.in_context & (scene.layer == layers[copy]))).argmax()
        arrays["shade"][copy] *= scene.ink_contrast[donor] / arrays["ink_contrast"][copy]
        for name in "layer", "colour", "rgb", "ink_contrast":
            arrays[name][copy] = getattr(scene, name)[donor]
    contours = [scene.contours[i] + offset for i, offset in zip(indices, offsets.astype(np.float32), strict=True)]
    return replace(scene, contours=contours, **arrays)


def _sample_contour(contour: np.ndarray) -> np.ndarray:
    """Return SAMPLE_COUNT points along `contour`."""
    interpolation = cv2.INTER_LINEAR if len(contour) < 4 * SAMPLE_COUNT else cv2.INTER_NEAREST
    return cv2.resize(contour, (2, SAMPLE_COUNT), interpolation=interpolation)


def _compute_moments(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Integrate over the polygons with complex vertices `points` [m, n], by Green's theorem.

    Returns:
        The area [m]; the angular harmonics [m, HARMONIC_COUNT] of the second moment about the centroid, relative to
        that moment; and the ratio [m] of that moment to that of a disc of equal area.
    """
    points = points - points.mean(1, keepdims=True)
    following = np.roll(points, -1, axis=1)
    cross = (points.conj() * following).imag
    total = cross.sum(1, keepdims=True)
    area = (np.abs(total[:, 0]) / 2).clip(min=1)
    centroid = ((points + following) * cross).sum(1, keepdims=True) / (3 * np.where(np.abs(total) < 2, np.inf, total))
    middle = (points + following) / 2 - centroid
    distance = np.abs(middle).clip(min=1e-6)
    weights = (middle.conj() * (following - points)).imag * np.sign(total) * distance**2 / 4
    moment = np.maximum(weights.sum(1), area**2 / (2 * np.pi))
    term, direction, harmonics = weights / moment[:, None], middle / distance, []
    for _ in range(HARMONIC_COUNT):
        term = term * direction
        harmonics.append(term.sum(1))
    return area, np.stack(harmonics, axis=1), 2 * np.pi * moment / area**2


def compute_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the Euclidean distances [..., a, b] between the rows of `first` [..., a, d] and `second` [..., b, d]."""
    squares = (first**2).sum(-1)[..., None] + (second**2).sum(-1)[..., None, :]
    return np.sqrt((squares - 2 * first @ second.swapaxes(-1, -2)).clip(min=0))

"""Affine alignment of two objects.

An object is resampled so that its second moments are those of a disc. Two objects that differ by a linear map then
differ by a rotation or a reflection only, and one FFT over the polar angle gives the fit of all such maps.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np

SIDE, EXTENT = 56, 3.5  # the resampled object's side in pixels, and its half side in standard deviations
STEP = 2 * EXTENT / SIDE
BLUR = 0.16  # in standard deviations of the object
PIXEL_VARIANCE = 0.2  # that antialiasing adds to an object's second moments, in squared pixels
DETAIL_THICKNESS = 5  # in pixels; the channels after the first have half their weight in an object this thin
RADII = np.linspace(0.15, 3.15, 13)
SAMPLED_ANGLE_COUNT, ANGLE_COUNT = 64, 144

_SAMPLED_ANGLES = np.linspace(0, 2 * np.pi, SAMPLED_ANGLE_COUNT, endpoint=False)
_POLAR_X, _POLAR_Y = (
    (np.outer(RADII, axis(_SAMPLED_ANGLES)) / STEP + (SIDE - 1) / 2).astype(np.float32) for axis in (np.cos, np.sin)
)
_RING_WEIGHTS = np.sqrt(RADII, dtype=np.float32)[:, None, None]
_ANGLES = np.linspace(0, 2 * np.pi, ANGLE_COUNT, endpoint=False)
_ROTATIONS = np.stack([np.cos(_ANGLES), -np.sin(_ANGLES), np.sin(_ANGLES), np.cos(_ANGLES)], 1).reshape(-1, 2, 2)
_ORTHOGONAL_MAPS = np.concatenate([_ROTATIONS, _ROTATIONS * [1, -1]]).reshape(-1, 4).T.astype(np.complex64)
_IS_MIRRORED = np.arange(2 * ANGLE_COUNT) >= ANGLE_COUNT
_COMPLEX_COEFFICIENTS = np.array([[1, -1j, 1j, 1], [1, 1j, 1j, -1]]) / 2  # from a flattened matrix to p and q


@dataclass(frozen=True, eq=False)
class Shape:
    centroid: np.ndarray  # (x, y) in pixels
    axes: np.ndarray  # [2, 2]: the columns are the principal axes, and their lengths the standard deviations
    spectrum: np.ndarray  # [frequency, channel · ring], of the polar samples
    energy: np.ndarray  # [channel], their sum of squares

    @cached_property
    def thickness(self) -> float:
        """The standard deviation along the minor axis, in pixels."""
        return float(np.hypot(*self.axes).min())

    @cached_property
    def inverse_axes(self) -> np.ndarray:
        return np.linalg.inv(self.axes)


class Alignments(NamedTuple):
    """Linear maps from one object to another. Each is a stretch, then any mirror in the x axis, then a rotation."""

    misfit: np.ndarray  # one minus the correlation
    is_mirrored: np.ndarray
    angle: np.ndarray  # clockwise, in radians
    log_scale: np.ndarray  # of the geometric mean of the two scale factors
    stretch: np.ndarray  # complex: the log ratio of the scale factors, at twice the angle of the larger one's axis

    def select_maps(self, indices: Any) -> "Alignments":
        return Alignments(*(values[indices] for values in self))


def describe_shape(channels: np.ndarray, origin: np.ndarray) -> Shape:
    """Describe float32 `channels` [h, w, c], cropped at `origin`. Channel 0 is the object's density."""
    # OpenCV takes an array with two columns for a list of points.
    moments = cv2.moments(cv2.copyMakeBorder(channels[..., 0], 0, 0, 0, 2, cv2.BORDER_CONSTANT))
    mass = moments["m00"]
    centroid = np.array([moments["m10"], moments["m01"]]) / mass
    xx, xy, yy = moments["mu20"] / mass, moments["mu11"] / mass, moments["mu02"] / mass
    angle = np.arctan2(2 * xy, xx - yy) / 2
    directions = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    variances = (xx + yy) / 2 + np.array([0.5, -0.5]) * np.hypot(2 * xy, xx - yy)
    variances = np.maximum(variances, 1.25 * PIXEL_VARIANCE)
    samples = _sample_polar(channels, centroid, directions, np.sqrt(variances))
    axes = directions * np.sqrt(variances - PIXEL_VARIANCE)
    spectrum = np.fft.rfft(samples.transpose(1, 2, 0).reshape(SAMPLED_ANGLE_COUNT, -1), axis=0)
    return Shape(centroid + origin, axes, spectrum, np.square(samples).sum((0, 1)) + 1e-9)


def _sample_polar(
    channels: np.ndarray, centroid: np.ndarray, directions: np.ndarray, deviations: np.ndarray
) -> np.ndarray:
    """Return [ring, angle, channel], weighted so that every unit of area has the same energy."""
    linear = directions * deviations * STEP
    transform = np.column_stack([linear, centroid - linear.sum(1) * (SIDE - 1) / 2])
    if (size := round(STEP * deviations.prod() ** 0.5)) > 1:  # the warp does not antialias
        channels = cv2.blur(channels, (size | 1, size | 1), borderType=cv2.BORDER_CONSTANT)
    square = cv2.warpAffine(channels, transform, (SIDE, SIDE), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    sigma_x, sigma_y = np.sqrt(np.maximum(BLUR**2 - PIXEL_VARIANCE / deviations**2, 1e-3)) / STEP
    square = cv2.GaussianBlur(square, (0, 0), sigmaX=sigma_x, sigmaY=sigma_y)
    return np.atleast_3d(cv2.remap(square, _POLAR_X, _POLAR_Y, cv2.INTER_LINEAR)) * _RING_WEIGHTS


@lru_cache(maxsize=64)  # several rules compare the same pair
def align_shapes(source: Shape, target: Shape) -> Alignments:
    """Return the 2 · ANGLE_COUNT maps that take the second moments of `source` to those of `target`."""
    weights = np.full(len(source.energy), 1 / (1 + (DETAIL_THICKNESS / min(source.thickness, target.thickness)) ** 2))
    weights[0] = 1  # JPEG and resampling distort a small object's colours more than its density
    weights /= np.sqrt((weights @ source.energy) * (weights @ target.energy))
    weighted = target.spectrum * np.repeat(weights.astype(np.float32), len(RADII))
    products = np.stack([np.vecdot(source.spectrum, weighted), np.vecdot(source.spectrum.conj(), weighted)])
    correlation = np.fft.irfft(products, ANGLE_COUNT).ravel() * (ANGLE_COUNT / SAMPLED_ANGLE_COUNT)
    # In the complex plane a map is z -> p·z + q·conj(z), and both coefficients are linear in the orthogonal map.
    basis = np.einsum("ij,kl->iljk", target.axes, source.inverse_axes).reshape(4, 4)
    p, q = (_COMPLEX_COEFFICIENTS @ basis).astype(np.complex64) @ _ORTHOGONAL_MAPS
    radius_p, radius_q = np.abs(p), np.abs(q)
    larger, smaller = np.log(radius_p + radius_q), np.log(np.abs(radius_p - radius_q))
    stretch = q * p.conj() * ((larger - smaller) / (radius_p * radius_q + 1e-12))
    angle = np.angle(np.where(_IS_MIRRORED, q, p))
    return Alignments(np.maximum(1 - correlation, 0), _IS_MIRRORED, angle, (larger + smaller) / 2, stretch)

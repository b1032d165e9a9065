"""Separation of touching inks by hue. A layer is a mode of the context's hues, or grey."""

import cv2
import numpy as np

MIN_SATURATION = 0.12
HUE_BIN_COUNT = 60
GREY_BIN = HUE_BIN_COUNT
MIN_LAYER_FRACTION = 0.015  # of the context's ink, for a hue to have a layer
MIN_GREY_FRACTION = 0.12  # compression desaturates the edges of coloured ink, so grey needs more
MIN_HUE_GAP = 9  # in bins; compression can turn a part of an object to a nearer hue
MIN_PART_FRACTION, MIN_PART_AREA = 0.3, 40  # for a part with such a hue to stay apart from the rest of its component


def assign_layers(difference: np.ndarray, is_ink: np.ndarray, context_count: int) -> tuple[np.ndarray, int]:
    """Return each pixel's layer [n, side, side] and the layer count. See `Foreground` for `difference`."""
    layers = np.zeros(is_ink.shape, np.uint8)
    sample = difference[:context_count, ::3, ::3][is_ink[:context_count, ::3, ::3]]
    if not len(sample) or (_compute_hue_bins(sample) != GREY_BIN).mean() < MIN_LAYER_FRACTION:
        return layers, 1
    pixels = [cv2.blur(panel, (5, 5))[mask] for panel, mask in zip(difference, is_ink, strict=True)]
    bins = _compute_hue_bins(np.concatenate(pixels[:context_count]))
    fractions = np.bincount(bins, minlength=HUE_BIN_COUNT + 1) / len(bins)
    has_grey = bool(fractions[GREY_BIN] > MIN_GREY_FRACTION)
    modes = _find_modes(fractions[:GREY_BIN])
    layer_count = len(modes) + has_grey
    if layer_count < 2:
        return layers, 1
    table = np.append(_compute_hue_gaps(np.arange(HUE_BIN_COUNT), modes).argmin(1), len(modes))
    is_near = np.pad(_compute_hue_gaps(modes, modes) < MIN_HUE_GAP, (0, int(has_grey)))
    for panel_layers, colours, mask in zip(layers, pixels, is_ink, strict=True):
        if len(colours):
            _, components = cv2.connectedComponents(mask.view(np.uint8))
            labels = table[_compute_hue_bins(colours, MIN_SATURATION * has_grey)]
            panel_layers[mask] = _merge_minor_parts(labels, components[mask], is_near)
            # Contours are traced between pixels, so the pixels beside the ink need its layer.
            np.copyto(panel_layers, cv2.dilate(panel_layers, np.ones((3, 3), np.uint8)), where=~mask)
    return layers, layer_count


def _find_modes(fractions: np.ndarray) -> np.ndarray:
    smooth = fractions + (np.roll(fractions, 1) + np.roll(fractions, -1)) / 2
    neighbours = np.max([np.roll(smooth, shift) + 1e-9 * shift for shift in (-2, -1, 1, 2)], axis=0)
    return np.flatnonzero((smooth > neighbours) & (smooth > MIN_LAYER_FRACTION))


def _compute_hue_gaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    offsets = np.abs(first[:, None] - second)
    return np.minimum(offsets, HUE_BIN_COUNT - offsets)


def _merge_minor_parts(labels: np.ndarray, components: np.ndarray, is_near: np.ndarray) -> np.ndarray:
    """Return the pixels' `labels`, with small parts of a component given its main label if the two hues are near."""
    layer_count = len(is_near)
    counts = np.bincount(components * layer_count + labels, minlength=(components.max() + 1) * layer_count)
    areas = counts.reshape(-1, layer_count)
    main = areas.argmax(1)
    is_minor = (areas < MIN_PART_FRACTION * areas.sum(1, keepdims=True)) | (areas < MIN_PART_AREA)
    is_merged = (is_minor & is_near[main]) | (areas < MIN_PART_AREA / 3)
    return np.where(is_merged[components, labels], main[components], labels)


def _compute_hue_bins(pixels: np.ndarray, min_saturation: float = MIN_SATURATION) -> np.ndarray:
    """Return the hue bin of each of `pixels` [n, 3], or GREY_BIN. Antialiasing changes neither hue nor saturation."""
    hue, saturation, _ = cv2.cvtColor(pixels[None], cv2.COLOR_RGB2HSV)[0].T
    return np.where(saturation >= 255 * min_saturation, hue // (180 // HUE_BIN_COUNT) % HUE_BIN_COUNT, GREY_BIN)

"""Finding the cells of a matrix in one image."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from scipy.ndimage import binary_erosion

from scripts.matrix_pages import RULES, PageStyle, draw_grid, draw_page, encode_page
from tests.vasr.data.drawn_matrices import draw_matrix, draw_panel
from vasr import UserError
from vasr.core.fonts import load_font
from vasr.data.matrices.reading import read_matrix
from vasr.data.photos import samples
from vasr.data.pixels import fit_image

CONTEXT, CANDIDATES, _ = draw_matrix()
STYLE = PageStyle(side=100, gap=14, margins=(9, 30, 41, 17))


def measure_difference(first, second):
    first, second = (fit_image(image, (48, 48, 3)).astype(int) for image in (first, second))
    return binary_erosion(np.abs(first - second).max(2) > 60, np.ones((2, 2))).mean()  # tolerates a shift of 2%


def assert_cells_match(matrix, context=CONTEXT, candidates=CANDIDATES):
    """Two cells are equal in the result exactly if they were equal before: all are in order, and in one frame."""
    assert (len(matrix.context), len(matrix.candidates)) == (len(context), len(candidates))
    actual, expected = matrix.context + matrix.candidates, context + candidates
    for i, j in zip(*np.triu_indices(len(actual), 1), strict=True):
        assert (measure_difference(actual[i], actual[j]) < 0.003) == (expected[i] == expected[j]), (i, j)


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize("size", [2, 3])
def test_grid_in_jpeg_screenshot(rules, size):
    context, candidates, _ = draw_matrix(size)
    style = replace(STYLE, rules=rules, is_screenshot=True, quality=75, has_mark=size == 3)
    assert_cells_match(read_matrix([draw_grid(context, style)], candidates), context, candidates)


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize("columns", [3, 6])
def test_strip_at_another_scale(rules, columns):
    style = replace(STYLE, rules=rules)
    strip = draw_page(CANDIDATES, columns, replace(style, side=80))
    assert_cells_match(read_matrix([draw_grid(CONTEXT, style)], [strip]))


@pytest.mark.parametrize("rules", ["none", "table", "inner", "tiles"])
def test_grid_without_margins(rules):
    style = PageStyle(
        rules, side=100, gap=0 if rules == "none" else 6, margins=(-3, -3, -3, -3) if rules != "none" else (0,) * 4
    )
    assert_cells_match(read_matrix([draw_grid(CONTEXT, style)], CANDIDATES))


@pytest.mark.parametrize("line_width", [1, 3, 6])
def test_table_with_thin_or_thick_lines(line_width):
    style = replace(STYLE, rules="table", line_width=line_width, gap=20, is_screenshot=True)
    assert_cells_match(read_matrix([draw_grid(CONTEXT, style)], [draw_page(CANDIDATES, 3, style)]))


@pytest.mark.parametrize("rules", ["none", "boxes"])
def test_labelled_strip_with_incomplete_row(rules):
    style = replace(STYLE, rules=rules, gap=30, margins=(10, 10, 10, 20))
    strip = draw_page(CANDIDATES[:5], 3, style)
    for index in range(5):
        position = 75 + index % 3 * 130, 130 + index // 3 * 130
        ImageDraw.Draw(strip).text(position, "ABCDE"[index], "black", load_font(16), "ma")
    assert_cells_match(read_matrix(CONTEXT, [strip]), candidates=CANDIDATES[:5])


@pytest.mark.parametrize("rules", ["none", "boxes"])
def test_blank_candidate_keeps_its_index(rules):
    candidates = [Image.new("RGB", (128, 128), "white"), *CANDIDATES[:3]]
    strip = draw_page(candidates, 4, PageStyle(rules))
    assert_cells_match(read_matrix(CONTEXT, [strip]), candidates=candidates)


@pytest.mark.parametrize("rules", ["none", "table"])
@pytest.mark.parametrize("change", ["dark", "wide", "scanned"])
def test_other_pages(rules, change):
    def change_image(image):
        if change == "dark":
            return ImageOps.invert(image)
        if change == "wide":
            return image.resize((image.width * 7 // 5, image.height))
        pixels = np.asarray(image.rotate(0.4, Image.Resampling.BICUBIC, fillcolor="white")) * 0.9
        return Image.fromarray((pixels + np.random.default_rng(0).normal(0, 3, pixels.shape)).clip(0).astype(np.uint8))

    style = replace(STYLE, rules=rules)
    grid, strip = draw_page([*CONTEXT, None], 3, style), draw_page(CANDIDATES, 3, style)
    assert_cells_match(read_matrix([change_image(grid)], [change_image(strip)]))


@pytest.mark.parametrize(("rules", "corner"), [("boxes", (0, 420)), ("boxes", (450, 60)), ("none", (0, 420))])
def test_candidates_on_the_same_page(rules, corner):
    page = Image.new("RGB", (880, 720), "white")
    page.paste(draw_page([*CONTEXT, None], 3, replace(STYLE, rules="boxes")))
    page.paste(draw_page(CANDIDATES, 3, replace(STYLE, rules=rules)), corner)
    assert_cells_match(read_matrix([page], []))


def test_squares_around_the_content_are_not_frames():
    def add_square(image):
        return ImageOps.expand(ImageOps.expand(image, 3, "black"), 40, "white")

    context, candidates = list(map(add_square, CONTEXT)), list(map(add_square, CANDIDATES))
    assert_cells_match(read_matrix([draw_grid(context, STYLE)], candidates), context, candidates)


@pytest.mark.parametrize(("size", "candidate_count"), [(2, 2), (2, 6), (3, 4), (3, 6)])
def test_one_list_of_panels_and_candidates(size, candidate_count):
    context, candidates, _ = draw_matrix(size)
    candidates = candidates[:candidate_count]
    assert_cells_match(read_matrix(context + candidates, []), context, candidates)


def test_one_list_with_a_grid_or_a_strip():
    grid, strip = draw_page([*CONTEXT, None], 3, STYLE), draw_page(CANDIDATES, 6, STYLE)
    enlarged = [image.resize(grid.size) for image in CANDIDATES]
    for images in ([grid, *CANDIDATES], [grid, strip], [*CONTEXT, strip]):
        assert_cells_match(read_matrix(images, []))
    assert len(read_matrix([grid, *enlarged], []).context) == 8


def draw_text_page():
    page = Image.new("RGB", (600, 400), "white")
    words = np.random.default_rng(0).choice(["a", "matrix", "has", "rows", "and", "columns", "of", "cells"], (14, 11))
    ImageDraw.Draw(page).text((20, 20), "\n".join(map(" ".join, words)), "black", load_font(18))
    return page


def draw_object_photo():
    image = Image.new("RGB", (200, 200), "#3050a0")
    ImageDraw.Draw(image).polygon([(30, 60), (170, 50), (160, 90), (80, 100), (70, 170), (35, 160)], "#c09060")
    return (np.asarray(image) + np.random.default_rng(0).normal(0, 2, (200, 200, 3))).astype(np.uint8)


def test_errors_name_the_cause():
    blank, photos = Image.new("RGB", (300, 200), "white"), samples.find_sample_directory()
    photo = Image.open(photos / "coffee.png")
    boxes = replace(STYLE, rules="boxes")
    disc = Image.new("RGB", (200, 200), "white")
    ImageDraw.Draw(disc).circle((100, 100), 98, "black")
    cases = [
        ([blank], CANDIDATES, r"matrix\[0\] is blank"),
        ([encode_page(Image.new("RGB", (300, 200), "#e8e0d0"), PageStyle(quality=60))], CANDIDATES, "is blank"),
        ([blank] * 8, CANDIDATES, "is blank, as is every other panel"),
        (CONTEXT, [blank], r"candidates\[0\] is blank"),
        ([photos / "astronaut.png"], CANDIDATES, "astronaut.png is a photo"),
        ([photos / "camera.png"], CANDIDATES, "camera.png is a photo"),
        ([photo] * 3, CANDIDATES, "is a photo"),
        (CONTEXT, [photo], r"candidates\[0\] is a photo"),
        ([draw_grid([photo] * 8, boxes)], CANDIDATES, "is a photo"),
        ([draw_panel(0, 0)], CANDIDATES, "No grid was found"),
        ([draw_object_photo()], CANDIDATES, "which looks like a photo"),
        ([disc], CANDIDATES, "No grid was found"),
        ([draw_text_page()], CANDIDATES, "No grid was found"),
        ([draw_page([*CONTEXT, *CONTEXT[:7], None], 4, STYLE)], CANDIDATES, "No grid was found"),
        ([draw_page([*CONTEXT, *CONTEXT[:7], None], 4, boxes)], CANDIDATES, "No grid was found"),
        ([draw_page([*CONTEXT[:4], None, *CONTEXT[4:]], 3, boxes)], CANDIDATES, "No grid was found"),
        ([Image.new("RGB", (1, 900))], CANDIDATES, "is blank"),
        ([draw_grid(CONTEXT, boxes)], [], "No candidates were found"),
        (CONTEXT, CANDIDATES[:1], "No candidates were found"),
        (CONTEXT[:5], CANDIDATES, "has 5 images, expected one of the whole grid"),
        (CONTEXT + CANDIDATES[:3], [], "3 panels and 8 candidates, or 8 panels and 3"),
        ([], CANDIDATES, "has 0 images"),
        ([b"text"], CANDIDATES, "not an image"),
        (["absent.png"], CANDIDATES, "absent.png .* cannot be read"),
    ]
    for matrix, candidates, message in cases:
        with pytest.raises(UserError, match=message):
            read_matrix(matrix, candidates)

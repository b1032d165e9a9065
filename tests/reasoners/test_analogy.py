"""2×2 analogies about objects: textured things on a plain background, and line drawings."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw

from reasoners.objects.analogy.inference import MATCH_MIDPOINT, Analogy
from tests.reasoners.drawn_analogies import KINDS, draw_problem
from tests.reasoners.things import arrange_things, draw_copies, make_thing

MIRROR, FLIP = (-1, 1), (1, -1)
# The change from A to B, two wrong changes, and the words for the right one.
CHANGES = {
    "addition and mirror": (
        {"count": 4, "scale": MIRROR},
        [{"count": 5, "scale": MIRROR}, {"count": 4, "scale": FLIP}, {"count": 3, "scale": MIRROR}],
        ["count: 4 → 5 (+1)", "flipped left to right"],
    ),
    "multiplication and rotation": (
        {"count": 6, "degrees": 45},
        [{"count": 8, "degrees": 45}, {"count": 8, "degrees": -45}, {"count": 6, "degrees": 45}],
        ["count: 4 → 8 (×2)", "rotated 45° clockwise"],
    ),
    "subtraction and stretch": (
        {"count": 2, "scale": (0.5, 1)},
        [{"count": 3, "scale": (0.5, 1)}, {"count": 3, "scale": (1, 0.5)}, {"count": 3, "scale": (0.5, 0.5)}],
        ["count: 4 → 3 (-1)", "width ×0.5, height ×1.0"],
    ),
    "rotation and size": (
        {"count": 3, "degrees": -120, "scale": (0.6, 0.6)},
        [{"count": 4, "degrees": degrees, "scale": (x, x)} for degrees, x in ((-120, 0.6), (-150, 0.6), (-120, 1))],
        ["rotated 120° anticlockwise", "scaled ×0.6"],
    ),
}


def score_candidates(images):
    analogy = Analogy(*images[:3])
    return [analogy.score_candidate(image) for image in images[3:]]


def compress_image(image, factor):
    buffer = io.BytesIO()
    Image.fromarray(image).resize((round(len(image) * factor),) * 2, Image.LANCZOS).save(buffer, "JPEG")
    return np.asarray(Image.open(buffer).resize(image.shape[:2], Image.BICUBIC))


def draw_change(name, background="white"):
    example, candidates, _ = CHANGES[name]
    first, second = make_thing(0), make_thing(1).rotate(70)
    images = [(first, {"count": 3}), (first, example), *((second, x) for x in ({"count": 4}, *candidates))]
    return [draw_copies(thing, background=background, **options) for thing, options in images]


@pytest.mark.parametrize("name", CHANGES)
def test_composed_change_is_repeated_and_described(name):
    images = draw_change(name)
    right, *wrong = score_candidates(images)
    assert right > MATCH_MIDPOINT > max(wrong)
    assert Analogy(*images[:3]).describe_change(images[3]) == CHANGES[name][2]


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize(("factor", "background"), [(0.7, "white"), (2, "midnightblue")])
def test_answer_survives_scaling_and_jpeg(name, factor, background):
    assert np.argmax(score_candidates([compress_image(x, factor) for x in draw_change(name, background)])) == 0


def test_wrong_answer_is_described_as_it_is():
    images = draw_change("multiplication and rotation")
    assert Analogy(*images[:3]).describe_change(images[4]) == ["count: 4 → 8 (×2)", "rotated 45° anticlockwise"]


def test_ruled_frames_are_ignored():
    images = draw_change("addition and mirror")
    framed = [np.pad(image[2:-2, 2:-2], ((2, 2), (2, 2), (0, 0))) for image in images]
    assert score_candidates(framed) == pytest.approx(score_candidates(images), abs=0.1)


def test_detached_fragment_belongs_to_its_copy():
    """Only the dot shows that the thing is mirrored."""
    thing = Image.new("RGBA", (96, 96))
    for box in ((20, 26, 76, 82), (12, 10, 28, 26)):
        ImageDraw.Draw(thing).ellipse(box, fill="teal")
    images = [*draw_change("addition and mirror")[:2], draw_copies(thing, 2)]
    right, wrong = score_candidates([*images, draw_copies(thing, 3, scale=MIRROR), draw_copies(thing, 3)])
    assert right > MATCH_MIDPOINT > wrong


def test_one_of_several_things_changes():
    things = [make_thing(seed) for seed in range(4)]

    def draw_pair(index, left_degrees, right_degrees):
        return arrange_things(
            [(things[index].rotate(left_degrees), 20, 80), (things[index + 1].rotate(right_degrees), 140, 80)]
        )

    images = [draw_pair(0, 0, 0), draw_pair(0, 0, 90), draw_pair(2, 0, 0)]
    images += [draw_pair(2, *angles) for angles in ((0, 90), (90, 0), (90, 90), (0, 0))]
    assert np.argmax(score_candidates(images)) == 0
    assert Analogy(*images[:3]).describe_change(images[3]) == ["the right part rotated 90° anticlockwise"]


@pytest.mark.parametrize("kind", KINDS)
def test_drawn_change_is_repeated(kind):
    """The kinds alternate between changes along the rows and down the columns."""
    assert np.argmax(score_candidates(draw_problem(kind, seed=KINDS.index(kind)))) == 0


def test_score_is_independent_of_other_candidates():
    images = draw_problem("inner rotated", seed=0)
    scores = score_candidates(images)
    assert score_candidates(images[:3] + images[:2:-1] * 2) == scores[::-1] * 2


def test_unrelated_things_are_not_explained():
    images = [arrange_things([(make_thing(seed, side=200), 28, 28)]) for seed in range(3)]
    assert not Analogy(*images).is_explained


def test_degenerate_images_have_finite_scores():
    blank = np.full((256, 256, 3), 255, np.uint8)
    images = [blank, np.random.default_rng(0).integers(0, 256, blank.shape, np.uint8)]
    for box in ((100, 100, 100, 100), (100, 20, 101, 220), (20, 100, 220, 100), (1, 1, 254, 254)):
        image = Image.fromarray(blank)
        ImageDraw.Draw(image).rectangle(box, fill="black")
        images.append(np.asarray(image))
    for index, image in enumerate(images):
        for context in ([image] * 3, [images[index - 1], image, images[index - 2]]):
            analogy = Analogy(*context)
            assert np.isfinite([analogy.score_candidate(other) for other in (image, images[index - 3])]).all()
            assert len(analogy.list_outlines(image)) == 4

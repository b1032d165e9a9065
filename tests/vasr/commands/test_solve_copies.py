"""A gallery's answers contain one image for each group of copies."""

import pandas as pd
import pytest
from PIL import Image, ImageEnhance

import vasr
from scripts.synthetic import write_noise_images

SIDES = (64, 320, 128)


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    """Twelve images at each of three sizes, and three more outside the gallery."""
    directory = tmp_path_factory.mktemp("copies")
    for index, path in enumerate(sorted(write_noise_images(directory, 15, (320, 320)).glob("0/*"))[3:]):
        for side in SIDES:
            (directory / f"gallery/{side}").mkdir(parents=True, exist_ok=True)
            Image.open(path).resize((side, side)).save(directory / f"gallery/{side}/{index}.jpg", quality=80)
    return directory / "gallery"


@pytest.fixture(scope="module")
def terms(gallery):
    return sorted(gallery.parent.glob("0/*"))[:3]


@pytest.mark.parametrize("neighbour_count", [8, 0])
def test_each_group_is_answered_by_its_largest_image(gallery, terms, tiny_backbone, monkeypatch, neighbour_count):
    monkeypatch.setattr("vasr.engine.solving.originals.NEIGHBOUR_COUNT", neighbour_count)
    options = {"reasoner": "arithmetic", "backbone": tiny_backbone}
    expected = [answer.image for answer in vasr.solve(*terms, gallery=gallery / "320", top=50, **options).ranking]
    solver = vasr.Solver(gallery, **options)
    assert len(expected) == 12
    for top in (1, 2, 5, 50) if neighbour_count else (50,):
        assert [answer.image for answer in solver.solve(*terms, top=top).ranking] == expected[:top]


def test_filter_keeps_a_copy_whose_original_it_excludes(gallery, terms, tiny_backbone):
    table = pd.DataFrame([{"path": str(path), "side": path.parent.name} for path in gallery.glob("*/*")])
    solution = vasr.solve(*terms, gallery=table, where={"side": ["64", "128"]}, top=50, backbone=tiny_backbone)
    assert [answer.labels["side"] for answer in solution.ranking] == ["128"] * 12


@pytest.mark.parametrize("subject", ["cat", "coffee", "rocket"])
def test_brighter_copy_of_c_is_an_answer_only_if_b_is_a_copy_of_a(subject, photo_dataset, tiny_backbone):
    a, c, unrelated = (
        Image.open(photo_dataset / f"images/{name}/plain/0.jpg") for name in ("astronaut", subject, "coins")
    )
    b, brighter, darker = (
        ImageEnhance.Brightness(image).enhance(gain) for image, gain in ((a, 1.25), (c, 1.25), (c, 0.8))
    )
    gallery = {"same": c, "small": c.resize((70, 70)), "brighter": brighter, "darker": darker, "unrelated": unrelated}
    solver = vasr.Solver(gallery | {"brighter small": brighter.resize((100, 100))}, backbone=tiny_backbone)

    solution = solver.solve(a, b, c)
    assert {answer.image for answer in solution.ranking} == {"brighter", "darker", "unrelated"}
    assert set(solution.excluded) == {"same", "small"}
    for other_b in (a, a.rotate(90)):
        assert [answer.image for answer in solver.solve(a, other_b, c).ranking] == ["unrelated"]

"""`where`: ranges of numbers and dates, and the date taken."""

import json
from datetime import date

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

import vasr
from tests.conftest import format_flags

DATES_TAKEN = ["2023:12:31 23:59:59", "2024:01:01 00:00:00", "2024:05:31 18:00:00", "0000:00:00 00:00:00", None]
COLUMNS = {
    "price": [9.5, 10, 49.99, 50, None],
    "dollars": ["$9.50", "$1,299.00", "$80", "-$5", "on request"],
    "euros": ["9,50 €", "1.299,00 €", "1 050 €", "1.100 €", ""],
    "sizes": [["38", "39"], ["40"], [], ["39", "44"], ["36"]],
    "added": ["2024-01-31", "2024-02-01T09:30:00+02:00", "2024-02-29 23:00", "2025-01-01", "soon"],
    "age": ["<5", "5..9", "3", "7", "12"],
    "length": ["5 cm", "1 m", "", "", ""],
    "colour": ["red", "blue", "red", "blue", "red"],
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Five images with `DATES_TAKEN`, and query/ with three others."""
    directory, rng = tmp_path_factory.mktemp("shop"), np.random.default_rng(0)
    (directory / "stock").mkdir()
    names = ["stock/0.jpg", "stock/1.webp", "stock/2.png", "stock/3.jpg", "stock/4.jpg", "a.jpg", "b.jpg", "c.jpg"]
    for name, taken in zip(names, DATES_TAKEN + [None] * 3, strict=True):
        exif = Image.Exif()
        exif[ExifTags.Base.DateTime] = "2024:03:03 03:03:03"  # the last edit
        if taken:
            exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = taken
        Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).resize((64, 64)).save(
            directory / name, exif=exif
        )
    pd.DataFrame({"path": names[:5]} | COLUMNS).to_csv(directory / "stock.csv", index=False)
    return directory


@pytest.fixture(scope="module")
def options(tiny_backbone, tmp_path_factory):
    return {"backbone": tiny_backbone, "cache": tmp_path_factory.mktemp("cache"), "reasoner": "arithmetic"}


@pytest.fixture(scope="module")
def solver(directory, options):
    return vasr.Solver(directory / "stock.csv", **options)


def list_terms(directory):
    return [directory / f"{role}.jpg" for role in "abc"]


def parse_indices(names):
    return sorted(int(name.rpartition(".")[0][-1]) for name in names)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"price": "10..50"}, [1, 2, 3]),
        ({"price": "<50"}, [0, 1, 2]),
        ({"price": {"above": 10, "max": 50}}, [2, 3]),
        ({"price": {"min": 49.99, "max": None}}, [2, 3]),
        ({"price": ["..9.5", 50]}, [0, 3]),
        ({"price": "10..", "colour": "red"}, [2]),
        ({"dollars": "50.."}, [1, 2]),
        ({"dollars": "<0"}, [3]),
        ({"euros": "1000..1200"}, [2, 3]),
        ({"euros": "..10"}, [0]),
        ({"sizes": "39..40"}, [0, 1, 3]),
        ({"added": "2024-02"}, [1, 2]),
        ({"added": {"above": date(2024, 2, 1)}}, [2, 3]),
        ({"added": "..2024-02-29"}, [0, 1, 2]),
        ({"age": ["<5", "5..9"]}, [0, 1]),  # labels, and not ranges
        ({"date_taken": 2024}, [1, 2]),
        ({"Date taken": "..2024-01"}, [0, 1]),
        ({"date_taken": {"min": "2024-05-31T17:00"}, "price": "<50"}, [2]),
    ],
)
def test_range_selects_expected_images(solver, directory, where, expected):
    assert (
        parse_indices(answer.image for answer in solver.solve(*list_terms(directory), where=where).ranking) == expected
    )


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"price": "60..70"}, "no image has price >= 60 and <= 70"),
        ({"price": "cheap..50"}, "expected a number such as 19.99, got 'cheap'"),
        ({"added": "2024-13.."}, "expected a date such as 2024, .* got '2024-13'"),
        ({"colour": "1..2"}, "a range needs numbers"),
        ({"length": "..2"}, "mixes the units cm, m"),
        ("price<5", "where must be a dict"),
    ],
)
def test_invalid_range_is_rejected(solver, directory, where, message):
    with pytest.raises(vasr.UserError, match=message):
        solver.solve(*list_terms(directory), where=where)


def test_command_combines_comparisons_and_filters_a_directory_by_date(run_cli, directory, options):
    def run_solve(gallery, *conditions):
        flags = [f"--where={condition}" for condition in conditions]
        return run_cli(
            "solve", *list_terms(directory), "--gallery", directory / gallery, *flags, *format_flags(options), "--json"
        )

    for arguments, expected in {
        ("stock.csv", "price>=10", "price<50"): [1, 2],
        ("stock.csv", "price=..10, 50"): [0, 1, 3],
        ("stock", "date_taken<2024"): [0],
    }.items():
        assert parse_indices(answer["image"] for answer in json.loads(run_solve(*arguments)[1])["ranking"]) == expected
    assert "both labels and a comparison" in run_solve("stock.csv", "price=50", "price<10")[2]
    assert "ambiguous" in run_solve("stock.csv", "dollars=1,000..2,000")[2]
    assert "COLUMN=LOW..HIGH" in run_solve("stock.csv", "price")[2]

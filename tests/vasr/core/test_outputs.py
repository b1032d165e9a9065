"""No command replaces a file that it reads or that it did not write. Its own earlier output is replaced freely."""

import shutil

import numpy as np
import pytest
from PIL import Image

import vasr
from tests.conftest import format_flags

USER_FILE_WRITERS = {
    ".csv": lambda path: path.write_text("path,subject,look\nmine.jpg,cat,plain\n"),
    ".json": lambda path: path.write_text('{"name": "mine", "distractors": 3}'),
    ".html": lambda path: path.write_text("<!doctype html><title>Mine</title>"),
    ".md": lambda path: path.write_text("# My notes\n"),
    ".tex": lambda path: path.write_text("% My table\n"),
    ".npz": lambda path: np.savez(path, names=["mine"], vectors=np.ones((1, 2))),
    ".png": lambda path: Image.new("RGB", (9, 9)).save(path),
    ".jpg": lambda path: Image.new("RGB", (9, 9)).save(path),
}


def append_newline(path):
    path.write_bytes(path.read_bytes() + b"\n")


@pytest.fixture(scope="module")
def commands(photo_dataset, warm_cache_options, tmp_path_factory):
    """For each file that a command writes, that command."""
    run, flags = tmp_path_factory.mktemp("outputs") / "run", format_flags(warm_cache_options)
    vasr.train(photo_dataset, reasoner="arithmetic", out=run, **warm_cache_options)
    terms = sorted(photo_dataset.glob("images/*/plain/0.jpg"))
    build = "build", photo_dataset / "images/labels.csv", "--out", ".", "--count", 60
    reproduce = (
        "reproduce",
        "vasr",
        "--data",
        photo_dataset,
        "--reasoners",
        "arithmetic",
        "--budget",
        0.01,
        "--out",
        ".",
    )
    return {
        "p.csv": ("eval", photo_dataset, "--run", run, "--predictions", "p.csv", *flags),
        "s.csv": ("eval", photo_dataset, "--run", run, "--submission", "s.csv", *flags),
        "v.npz": ("embed", photo_dataset, "--export", "v.npz", *flags),
        "a.png": ("solve", *terms, "--out", "a.png", *flags),
        "a.jpg": ("solve", *terms, "--out", "a.jpg", *flags),
        "r.html": ("report", run, "--out", "r.html", *flags),
        "g.png": ("generate", "i-raven", "--count", 1, "--out", "store", "--preview", "g.png"),
        "t.tex": ("compare", photo_dataset, "--reasoners", "arithmetic", "--table", "t.tex", *flags),
        "dataset.json": build,
        "test.csv": build,
        "vasr-budget-0.01.md": (*reproduce, "--backbone", warm_cache_options["backbone"]),
    }


@pytest.mark.parametrize(
    "name",
    [
        "p.csv",
        "s.csv",
        "v.npz",
        "a.png",
        "a.jpg",
        "r.html",
        "g.png",
        "t.tex",
        "dataset.json",
        "test.csv",
        "vasr-budget-0.01.md",
    ],
)
def test_only_unedited_output_is_replaced(run_cli, commands, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    assert [run_cli(*commands[name])[0] for _ in range(2)] == [0, 0]
    for edit in (append_newline, USER_FILE_WRITERS[(file := tmp_path / name).suffix]):
        edit(file)
        before = file.read_bytes()
        status, _, err = run_cli(*commands[name])
        assert (status, name in err, file.read_bytes()) == (2, True, before)


@pytest.mark.parametrize("name", ["photos/labels.csv", "photos/astronaut/plain/0.jpg"])
def test_demo_preserves_user_files(tiny_backbone, tmp_path, name):
    (file := tmp_path / name).parent.mkdir(parents=True)
    USER_FILE_WRITERS[file.suffix](file)
    before = file.read_bytes()
    with pytest.raises(vasr.UserError, match="own output"):
        vasr.demo(out=tmp_path, backbone=tiny_backbone)
    assert file.read_bytes() == before


def test_input_is_rejected_as_output(dataset_copy, warm_cache_options):
    terms = sorted(dataset_copy.glob("images/*/plain/0.jpg"))[:3]
    with pytest.raises(vasr.UserError, match="own output"):
        vasr.eval(dataset_copy, reasoner="arithmetic", predictions=dataset_copy / "test.csv", **warm_cache_options)
    with pytest.raises(vasr.UserError, match="also an input"):
        vasr.solve(*terms, gallery=dataset_copy / "images", out=terms[0], **warm_cache_options)
    with pytest.raises(vasr.UserError, match="own output"):  # though this one was written by the demo
        vasr.solve(
            *terms, gallery=dataset_copy / "images", out=dataset_copy / "images/cat/outline/1.jpg", **warm_cache_options
        )


def test_previous_output_in_gallery_is_replaced_and_not_ranked(photo_dataset, warm_cache_options, tmp_path):
    directory = shutil.copytree(photo_dataset / "images/cat/plain", tmp_path / "gallery")
    terms = sorted(photo_dataset.glob("images/*/outline/0.jpg"))[:3]
    first, second = (
        vasr.solve(*terms, gallery=directory, top=99, out=directory / "answer.png", **warm_cache_options)
        for _ in range(2)
    )
    assert len(first.ranking) == len(second.ranking) == 10


def test_wrong_output_suffix_is_rejected(run_cli, commands, tmp_path):
    status, _, err = run_cli(*commands["r.html"][:3], tmp_path / "table.tex")
    assert (status, "End its name with .html" in err) == (2, True)

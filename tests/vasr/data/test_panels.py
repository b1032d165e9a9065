"""The published panel formats, the store, and training from it."""

import io
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tarfile
import time
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest
import torch

import vasr
from tests.conftest import build_command, get_shared_path
from vasr.core.config import DataConfig
from vasr.data import open_dataset
from vasr.data.panels.dataset import PanelDataset
from vasr.data.panels.store import Store


@pytest.fixture(scope="module")
def matrices(tmp_path_factory):
    """Forty matrices in the published layout."""
    directory = tmp_path_factory.mktemp("matrices") / "raven"
    vasr.generate("i-raven", count=20, configurations=["center", "2x2"], out=directory, format="raven")
    return directory


@pytest.fixture
def matrices_copy(matrices, tmp_path):
    """A writable copy of `matrices`."""
    return shutil.copytree(matrices, tmp_path / "editable")


def load_split(data, name="train", **options):
    return open_dataset(data, DataConfig(**options)).load_problems(name)


def get_rule_names(problems, row):
    return {name for name, is_set in zip(problems.rule_names, problems.rules[row], strict=True) if is_set}


@pytest.mark.parametrize(
    ("name", "count", "rules"),
    [
        ("i-raven", 70, 40),
        ("i-raven-mesh", 70, 48),
        ("a-color", 70, 40),
        ("raven", 6, 40),
        ("pgm", 60, 50),
        ("vap", 150, 28),
    ],
)
@pytest.mark.slow
def test_published_sample_packs_trains_and_evaluates(tmp_path, name, count, rules):
    packed = vasr.pack(get_shared_path(name), out=tmp_path / "store")
    assert (packed.problems, packed.failures) == (count, {})
    assert packed.to_frame()["problems"].tolist() == [count]
    vasr.train(tmp_path / "store", reasoner="pong", out=tmp_path / "run", max_steps=1, batch_size=3)
    assert json.loads((tmp_path / "run/config.json").read_text())["task"]["rules"] == rules
    for part, n in packed.splits.items():
        result = vasr.eval(get_shared_path(name), run=tmp_path / "run", split=part)
        assert result.n == n
        assert "rule" in result.breakdown
        assert ("configuration" in result.breakdown) == (name not in ("pgm", "vap"))
        assert ("original RAVEN" in "".join(result.notes)) == (name == "raven")


@pytest.mark.parametrize("name", ["pgm", "vap"])
def test_pixels_and_rules_match_pgm_and_vap_files(name):
    problems = load_split(get_shared_path(name))
    for row, file in enumerate(problems.ids):
        published = np.load(get_shared_path(name) / file)
        assert "normal" not in file
        assert get_rule_names(problems, row) == {b" ".join(rule).decode() for rule in published["relation_structure"]}
        batch = problems.get_batch(torch.tensor([row]), torch.device("cpu"))
        expected = published["image"].reshape(-1, 80, 2, 80, 2).mean((2, 4))
        assert np.abs(torch.cat(batch[:2], dim=1)[0].numpy() - expected).max() <= 0.5
        assert batch.answer == published["target"].item()
    expected_indices = {"pgm": ("line size OR", 25 + 5 * 3 + 2), "vap": ("shape number XOR", 4 * 3 + 1)}
    assert problems.rule_names.index(expected_indices[name][0]) == expected_indices[name][1]


@pytest.mark.parametrize("name", ["i-raven", "i-raven-mesh"])
def test_raven_rule_vectors_match_xml(name):
    problems = load_split(get_shared_path(name))
    rules = ("Constant", "Progression", "Arithmetic", "Distribute_Three")
    attributes = ("Number", "Position", "Type", "Size", "Color")
    for row, file in enumerate(problems.ids):
        groups = list(ElementTree.parse((get_shared_path(name) / file).with_suffix(".xml")).iter("Rule_Group"))
        expected = set()
        for component, group in enumerate(groups):
            mesh = name.endswith("mesh") and group is groups[-1]
            for rule in group[: 1 if mesh else 4]:
                r = rules.index(rule.get("name"))
                for a in map(attributes.index, rule.get("attr").split("/")):
                    expected.add(40 + 2 * r + a if mesh else 20 * component + 5 * r + a)
        assert set(problems.rules[row].nonzero()[:, 0].tolist()) == expected


@pytest.mark.parametrize("kind", ["gztar", "tar", "zip"])
def test_archive_matches_directory(matrices, tmp_path, kind):
    archive = shutil.make_archive(str(tmp_path / "data"), kind, matrices.parent, matrices.name)
    assert load_split(archive).fingerprint == load_split(matrices).fingerprint
    assert set(load_split(archive).tags["configuration"]) == {"center_single", "distribute_four"}


@pytest.mark.parametrize(("kind", "keep"), [("gztar", 0.5), ("tar", 0.5), ("tar", "a whole number of files")])
def test_truncated_archive_is_rejected(matrices, tmp_path, kind, keep):
    archive = tmp_path / shutil.make_archive(str(tmp_path / "data"), kind, matrices)
    with tarfile.open(archive) as complete_archive:
        end = int(archive.stat().st_size * keep) if keep == 0.5 else complete_archive.getmembers()[30].offset
    archive.write_bytes(archive.read_bytes()[:end])
    with pytest.raises(vasr.UserError, match="damaged or cut short"):
        load_split(archive)


@pytest.mark.parametrize("kind", ["tar", "gztar"])
def test_image_tar_is_panels_only_with_npz_files(matrices, tmp_path, kind):
    directory = tmp_path / "shard"
    directory.mkdir()
    for name in ("0.JPG", "0.json", "1.png"):
        (directory / name).write_bytes(b"content")

    def recognise_archive():
        return PanelDataset.recognise(tmp_path / shutil.make_archive(str(directory), kind, directory), DataConfig())

    assert recognise_archive() is None
    shutil.copy(matrices / "center_single/RAVEN_0_train.npz", directory)
    assert recognise_archive() is not None


@pytest.mark.parametrize("option", ["embeddings", "images"])
def test_photo_options_are_rejected(matrices, tmp_path, option):
    with pytest.raises(vasr.UserError, match=f"--{option} is for photos"):
        load_split(matrices, **{option: tmp_path})


def test_recognise_and_open_import_no_heavy_modules(tmp_path):
    vasr.generate("i-raven", count=1, configurations=["center"], out=tmp_path / "store")
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/cat.jpg").touch()
    script = """
import sys
from pathlib import Path
from vasr.core.config import DataConfig
from vasr.data.panels.dataset import PanelDataset

assert PanelDataset.recognise(Path(sys.argv[1], "photos"), DataConfig()) is None
assert not {"cv2", "pyarrow", "torch"} & set(sys.modules)
assert PanelDataset.recognise(Path(sys.argv[1], "store"), DataConfig()).store.count_problems() == {"train": 1}
assert not {"cv2", "joblib", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_archive_paths_write_nothing_outside_the_store(matrices, tmp_path):
    inner = tmp_path / "a/b"
    inner.mkdir(parents=True)
    data = (matrices / "center_single/RAVEN_0_train.npz").read_bytes()
    with tarfile.open(inner / "data.tar", "w") as archive:
        for name in ("../../c/RAVEN_0_train.npz", "/c/RAVEN_1_train.npz", f"{tmp_path}/note.txt"):
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    assert vasr.pack(inner / "data.tar", out=inner / "store").problems == 2
    assert {path.name for path in tmp_path.rglob("*") if path.is_file()} <= {"data.tar", "panels.sqlite", ".lock"}


def test_corrupt_file_invalidates_its_split_until_replaced(matrices_copy, matrices, tmp_path):
    name = "center_single/RAVEN_1_train.npz"
    arrays = dict(np.load(matrices_copy / name))
    (matrices_copy / name).write_bytes((matrices_copy / name).read_bytes()[:2000])
    np.savez(matrices_copy / "center_single/RAVEN_6_val.npz", **arrays | {"target": 8})
    result = vasr.pack(matrices_copy, out=tmp_path / "store")
    assert (result.problems, list(result.failures)) == (38, [name, "center_single/RAVEN_6_val.npz"])
    for data in (matrices_copy, tmp_path / "store"):
        with pytest.raises(vasr.UserError, match=f"needs {name}, but it is damaged"):
            load_split(data)
        assert len(load_split(data, "test")) == 8
    np.savez(matrices_copy / name, extra=np.array([{}], object), **arrays)  # a pickled array that nobody reads
    vasr.pack(matrices_copy, out=tmp_path / "store")
    assert (
        load_split(matrices_copy).fingerprint
        == load_split(tmp_path / "store").fingerprint
        == load_split(matrices).fingerprint
    )


def test_mirror_store_tracks_source_and_is_pruned_by_path(matrices_copy, cache_directory):
    assert len(load_split(matrices_copy)) == 24
    (matrices_copy / "center_single/RAVEN_1_train.npz").unlink()
    assert len(load_split(matrices_copy)) == 23
    vasr.cache(prune=True)
    assert len(list(cache_directory.glob("stores/*"))) == 1
    shutil.rmtree(matrices_copy)
    vasr.cache(prune=True)
    assert len(list(cache_directory.glob("stores/*"))) == 1
    vasr.cache(prune=matrices_copy)
    assert not list(cache_directory.glob("stores/*"))


def test_two_datasets_in_one_directory_are_rejected(matrices, tmp_path):
    for name in ("one", "two"):
        shutil.copytree(matrices, tmp_path / "both" / name)
    with pytest.raises(vasr.UserError, match="several data sets"):
        load_split(tmp_path / "both")


@pytest.mark.slow
def test_pack_resumes_after_sigkill(matrices, tmp_path):
    directory = tmp_path / "many/center_single"
    directory.mkdir(parents=True)
    files = sorted(matrices.glob("*/*.npz"))
    for i in range(1000):
        shutil.copy(files[i % len(files)], directory / f"RAVEN_{i}_train.npz")
    script = "import sys, vasr.data.panels.writer as w, vasr.cli; w.FLUSH_SECONDS = 0; sys.exit(vasr.cli.main())"
    out = tmp_path / "store"
    with subprocess.Popen([sys.executable, "-c", script, "pack", directory.parent, "--out", out]) as process:
        while not ((out / "panels.sqlite").exists() and Store(out).metadata and Store(out).count_problems()):
            assert process.poll() is None
            time.sleep(0.005)
        workers = psutil.Process(process.pid).children()
        process.kill()
    psutil.wait_procs(workers, timeout=3)
    assert not [w for w in workers if w.is_running() and w.status() != psutil.STATUS_ZOMBIE]
    with pytest.raises(vasr.UserError, match="not finished"):
        load_split(out)
    assert vasr.pack(directory.parent, out=out).problems == 1000
    assert load_split(out).fingerprint == load_split(directory.parent).fingerprint


def test_backbone_embeds_each_distinct_panel_once(matrices, tiny_backbone, tmp_path):
    distinct = {panel.tobytes() for file in matrices.glob("*/*.npz") for panel in np.load(file)["image"]}
    assert vasr.embed(matrices, backbone=tiny_backbone).embedded == len(distinct) < 40 * 16
    vectors, pixels = (
        load_split(matrices, **options).get_batch(torch.arange(24), torch.device("cpu"))
        for options in ({"backbone": tiny_backbone}, {})
    )
    equalities = [
        (cells.flatten(2)[:, :, None] == cells.flatten(2)[:, None]).all(-1)
        for cells in (vectors.context, pixels.context)
    ]
    assert torch.equal(*equalities)
    vasr.train(matrices, reasoner="relation", backbone=tiny_backbone, out=tmp_path / "run", epochs=1)
    assert vasr.eval(matrices, run=tmp_path / "run").n == 8
    assert vasr.cache(prune=True).removed == 0
    assert vasr.embed(matrices, backbone=tiny_backbone).embedded == 0
    with pytest.raises(vasr.UserError, match="Give a --backbone"):
        vasr.eval(matrices, reasoner="arithmetic")


def test_relation_trains_on_vap_grid(tiny_backbone, tmp_path):
    vasr.train(get_shared_path("vap"), reasoner="relation", backbone=tiny_backbone, out=tmp_path / "run", epochs=30)
    assert vasr.eval(get_shared_path("vap"), run=tmp_path / "run", split="train").accuracy > 0.4
    assert vasr.eval(get_shared_path("vap"), run=tmp_path / "run", variant="normal").n == 25


@pytest.mark.slow
def test_compare_and_audit_support_pixels(tmp_path):
    vasr.generate("i-raven", count=10, configurations=["center", "2x2"], size=40, out=(matrices := tmp_path / "store"))
    compared = [result.reasoner for result in vasr.compare(matrices, max_steps=1, batch_size=3).results]
    assert compared == ["pong", "copinet", "dcnet", "seq2seq", "induction", "pixel-induction", "candidates-only"]
    audit = vasr.audit(matrices)
    assert (audit.findings, [probe.name for probe in audit.probes]) == ([], ["candidates-only"])


def test_unrelated_table_in_raven_directory_is_ignored(matrices_copy):
    (matrices_copy / "test_results.csv").write_text("model,accuracy\nours,0.5\n")
    assert len(load_split(matrices_copy)) == 24


def test_altered_panel_is_detected(tmp_path):
    vasr.generate("i-raven", count=10, configurations=["center"], out=tmp_path / "store")
    with sqlite3.connect(tmp_path / "store/panels.sqlite") as db:
        db.execute("UPDATE panels SET pixels = (SELECT pixels FROM panels WHERE id = 1) WHERE id = 0")
    with pytest.raises(vasr.UserError, match="panel 0 was altered"):
        load_split(tmp_path / "store").sample_cells()


@pytest.mark.skipif(os.cpu_count() < 2, reason="one core starts no workers")
@pytest.mark.slow
def test_sigint_during_worker_startup_prints_one_line(tmp_path):
    def start_session():
        os.setsid()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    command = build_command("generate", "i-raven", "--out", tmp_path / "store")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=start_session) as process:
        while len(psutil.Process(process.pid).children()) < 4:  # two trackers, then the workers
            assert process.poll() is None
            time.sleep(0.005)
        time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)
        assert (len(process.stderr.readlines()), process.wait()) == (1, 130)

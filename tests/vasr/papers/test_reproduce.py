import csv
import json
import re
import shutil
import statistics
import subprocess
import sys
import tarfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

import vasr
from tests.conftest import SHARED, build_command, format_flags, get_shared_path, skip_unless_ci
from vasr.core import metrics
from vasr.papers import estimate, sources
from vasr.papers.catalogue import RAVEN, STUDIES

SMALL_BUDGET = {"budget": 0.001, "seeds": 1}


def get_measured_cells(result):
    return {(entry.row, entry.column): entry for entry in result.rows if entry.values}


@pytest.fixture(scope="module")
def raven_directory(tmp_path_factory):
    """Table 1's data sets, one of them as files under its authors' name."""
    directory = tmp_path_factory.mktemp("raven")
    for kind in (column.data.name for column in RAVEN.values()):
        name, file_format = ("I-RAVEN-attributeless-color", "raven") if kind == "a-color" else (kind, "store")
        vasr.generate(kind, count=10, configurations=["center"], format=file_format, out=directory / name)
    return directory


@pytest.fixture(autouse=True)
def small_timing_sample(monkeypatch):
    """Estimate durations from fewer problems."""
    for name, value in {
        "SAMPLE_MATRICES": 10,
        "NOISE_PROBLEM_COUNT": 16,
        "CPU_PIXEL_BATCH": 2,
        "CPU_TIMED": (4, 1),
    }.items():
        monkeypatch.setattr(estimate, name, value)


@pytest.fixture
def select_columns(monkeypatch):
    """Return a function that restricts Table 1 and the ablations. A/Color is stored as files, A/Type as a store."""

    def select(*column_names):
        columns = {name: RAVEN[name] for name in column_names}
        for name in ("i-raven", "ablations"):
            (table,) = STUDIES[name].tables
            monkeypatch.setitem(STUDIES, name, replace(STUDIES[name], tables=(replace(table, columns=columns),)))

    return select


@pytest.mark.parametrize("name", ["i-raven", "a-i-raven", "pgm", "vap", "ablations"])
def test_published_rows_match_the_paper(name):
    paper = SHARED.parent / "papers/pong.txt"
    if not paper.exists():
        skip_unless_ci("needs ../shared/papers")
    rows = [re.findall(r"\d+\.\d+", line.partition("\t")[2]) for line in paper.read_text().splitlines()]
    (table,) = STUDIES[name].tables
    skipped = 1 if name == "ablations" else 0  # the first row of the ablations is copied from Table 1
    for label, row in list(table.published.items())[skipped:]:
        assert re.findall(r"\d+\.\d+", " ".join(row.values())) in rows, label
    assert set(table.rows) <= set(table.published)
    assert all(set(table.columns) <= set(row) for row in table.published.values())


@pytest.mark.slow
def test_resume_after_sigkill_skips_finished_cells(tmp_path):
    options = {"out": tmp_path, "reasoners": "candidates-only", "budget": 0.001}
    with subprocess.Popen(
        build_command("reproduce", "a-i-raven", *format_flags(options)), stderr=subprocess.PIPE, text=True
    ) as process:
        while len(list(tmp_path.glob("runs/*/result.json"))) < 4:
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
        assert re.match(r"18 of 18 runs are left: about .* to train", process.stderr.read())
    finished = {
        path: path.stat().st_mtime_ns
        for run in tmp_path.glob("runs/*/result.json")
        for path in run.parent.glob("[!.]*.json")
    }
    result = vasr.reproduce("a-i-raven", **options)
    assert 0 < result.pending == 18 - len({path.parent for path in finished})
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    assert get_measured_cells(result) == get_measured_cells(
        vasr.reproduce("a-i-raven", **options | {"out": tmp_path / "uninterrupted"})
    )

    entry = get_measured_cells(result)["candidates-only", "A/Color-P"]
    runs = sorted(tmp_path.glob("runs/candidates-only-raven-a-color-p-*"))
    scores = [vasr.eval(tmp_path / "data/a-color-p-10", run=run).accuracy for run in runs]
    assert (len(scores), entry.values, entry.best, entry.status) == (3, scores, max(scores), "scaled down")
    assert (entry.measured, entry.std) == (statistics.mean(scores), statistics.stdev(scores))
    markdown, latex, table = (Path(file).read_text() for file in result.files)
    cell = f"{100 * entry.measured:.1f} ± {100 * entry.std:.1f}"
    pages = markdown, latex.replace(r"\ensuremath{\pm}", "±")
    assert all(text in page for page in pages for text in (cell, "81.4 ± 3.1", "SCALED DOWN", "best of 3"))
    rows = {(row["row"], row["column"]): row for row in csv.DictReader(table.splitlines())}
    assert float(rows["candidates-only", "A/Color-P"]["measured"]) == entry.measured
    assert [rows["SCL", "A/Color-P"][key] for key in ("published", "published_std", "measured")] == [
        "0.756",
        "0.101",
        "",
    ]


@pytest.mark.slow
def test_ablations_reuse_runs_of_table_1(raven_directory, select_columns, tmp_path):
    select_columns("A/Color")
    first = vasr.reproduce("i-raven", data=raven_directory, out=tmp_path, reasoners=["pong"], **SMALL_BUDGET)
    assert "a-color: 6 training and 2 test problems from I-RAVEN-attributeless-color" in " ".join(first.notes)
    assert not (tmp_path / "data").exists()
    result = vasr.reproduce("ablations", data=raven_directory, out=tmp_path, **SMALL_BUDGET)
    assert (first.pending, result.pending, len(get_measured_cells(result))) == (1, 7, 8)
    (union,) = tmp_path.glob("runs/pong-union-raven-a-color-*")
    assert json.loads((union / "config.json").read_text())["options"] == {"ablation": "union"}
    ablated, base = (100 * get_measured_cells(result)[row, "A/Color"].measured for row in ("union", "PoNG"))
    assert f"{ablated:.1f} ({ablated - base:+.1f})" in next(iter(result.tables.values()))[-1]


@pytest.mark.slow
def test_sample_data_fills_its_columns_as_scaled_down(tmp_path):
    data = tmp_path / "data/analogies"
    data.mkdir(parents=True)
    with tarfile.open(data / "interpolation.tar.gz", "w:gz", compresslevel=1) as archive:
        archive.add(get_shared_path("vap/interpolation"), "interpolation")
    shutil.copytree(get_shared_path("pgm"), tmp_path / "data/PGM")
    options = {"data": tmp_path / "data", "out": tmp_path / "out"}
    pgm = vasr.reproduce("pgm", reasoners="candidates-only", **options)  # at full budget
    assert {key: entry.status for key, entry in get_measured_cells(pgm).items()} == {
        ("candidates-only", "HO-TP"): "scaled down"
    }
    assert "interpolation.tar.gz" in pgm.notes[-1]
    assert "attr.rel.pairs" not in pgm.notes[-1]
    vap = vasr.reproduce("vap", **options, **SMALL_BUDGET)
    assert list(get_measured_cells(vap)) == [("PredRNet", "NAV Interpolation"), ("PoNG", "NAV Interpolation")]

    next((tmp_path / "data/PGM").rglob("*train*")).unlink()
    assert vasr.reproduce("pgm", reasoners="candidates-only", dry_run=True, **options).pending == 3


@pytest.mark.slow
def test_average_covers_all_regimes(tmp_path):
    for i, column in enumerate(STUDIES["vap"].tables[0].columns.values()):
        directory = tmp_path / column.data.name
        directory.mkdir()
        for file in sorted(get_shared_path("vap/interpolation").glob("*lbc*"))[i::5]:
            shutil.copy(file, directory / file.name.replace("interpolation", column.data.name))
    result = vasr.reproduce("vap", data=tmp_path, out=tmp_path / "out", reasoners="candidates-only", **SMALL_BUDGET)
    *parts, average = get_measured_cells(result).values()
    assert (len(parts), average.column) == (5, "Average")
    assert average.measured == pytest.approx(statistics.mean(part.measured for part in parts))


@pytest.mark.slow
def test_vasr_embeds_only_images_within_budget(photo_dataset, tiny_backbone, tmp_path):
    data = tmp_path / "vasr_dataset"
    for variant in ("random", "difficult"):
        (data / f"split_{variant}").mkdir(parents=True)
        for split in ("train", "dev", "test"):
            shutil.copy(photo_dataset / f"{split}.csv", data / f"split_{variant}/{split}_{variant}.csv")
    shutil.copytree(photo_dataset / "images", tmp_path / "images_512")
    result = vasr.reproduce("vasr", data=tmp_path, backbone=tiny_backbone, out=tmp_path / "out", budget=0.01, seeds=2)
    seeds = {
        row: len(entry.values) for (row, column), entry in get_measured_cells(result).items() if column == "Random"
    }
    assert seeds == {"Zero-Shot ViT": 1, "Supervised Concat": 2, "PoNG": 2}
    assert "instead of the paper's backbone" in " ".join(result.notes)
    assert {space.pooling: space.vectors <= 3 * 14 * 7 for space in vasr.cache().spaces} == {
        "logits": True,
        "pooled": True,
    }


@pytest.mark.slow
def test_rule_omission_writes_five_tables_and_chart(run_cli, tmp_path):
    arguments = ("reproduce", "rule-omission", "--budget", 0.0005, "--reasoners", "seq2seq", "--out", tmp_path)
    status, out, err = run_cli(*arguments)
    assert (status, out.count("Table "), err.count("Training")) == (0, 5, 2)
    assert all(text in out for text in ("SCALED DOWN", "0.9688", "30.29", "42 training and 7 test problems"))
    assert Image.open(tmp_path / "rule-omission-budget-0.0005.png").format == "PNG"
    assert run_cli(*arguments)[1:] == (out, "")


@pytest.mark.slow
def test_concurrent_command_skips_locked_run(raven_directory, tmp_path):
    options = {"data": raven_directory, "reasoners": "candidates-only", **SMALL_BUDGET}
    vasr.reproduce("i-raven", out=tmp_path / "alone", **options)
    (first,) = (tmp_path / "alone").glob("runs/candidates-only-raven-i-raven-????????-0")
    runs = tmp_path / "concurrent/runs"
    lock = FileLock(runs / f".{first.name}.lock")
    lock.acquire()
    with subprocess.Popen(
        build_command("reproduce", "i-raven", "--out", runs.parent, *format_flags(options))
    ) as process:
        while len(list(runs.glob("*/result.json"))) < 5 and process.poll() is None:
            time.sleep(0.01)
        state_while_locked = (runs / first.name).exists(), process.poll()
        lock.release()
    assert (state_while_locked, process.returncode, len(list(runs.glob("*/result.json")))) == ((False, None), 0, 6)


@pytest.mark.slow
def test_edited_reasoner_is_measured_again(raven_directory, select_columns, tmp_path, monkeypatch):
    select_columns("A/Type")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = (
        "from reasoners.vector.candidates_only import CandidatesOnly\n"
        "class Custom(CandidatesOnly):\n"
        "    def forward(self, context, candidates):\n"
        "        scores = super().forward(context, candidates)\n"
        "        return 1 * scores\n"
    )
    renamed, edited = source.replace("scores", "logits") + '"""A docstring."""', source.replace("1 *", "-1 *")
    options = {"data": raven_directory, "out": tmp_path / "out", **SMALL_BUDGET}
    vasr.reproduce("i-raven", reasoners="scl", **options)
    for text, pending in ((source, 1), (renamed, 0), (edited, 1), (source, 0)):
        (tmp_path / "edited.py").write_text(text)
        result = vasr.reproduce("i-raven", reasoners="edited:Custom", **options)
        del sys.modules["edited"]
        assert (result.pending, {row for row, _ in get_measured_cells(result)}) == (
            pending,
            {"SCL", "edited:Custom"},
        )


@pytest.mark.slow
def test_changed_recipe_trainer_metric_or_panel_is_measured_again(
    raven_directory, select_columns, tmp_path, monkeypatch
):
    select_columns("A/Color", "A/Type")
    data = shutil.copytree(raven_directory, tmp_path / "data")
    options = {"data": data, "out": tmp_path / "out", "reasoners": "candidates-only", **SMALL_BUDGET}

    def count_pending():
        return vasr.reproduce("i-raven", dry_run=True, **options).pending

    def get_weight_times():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/runs/*/weights.safetensors")}

    vasr.reproduce("i-raven", **options)
    for target, value in (
        ("reasoners.vector.candidates_only.CandidatesOnly.recipe", vasr.Recipe(learning_rate=0.5)),
        ("vasr.engine.training.optimization.PLATEAU_FACTOR", 0.5),
        ("vasr.engine.training.optimization.WARMUP_FRACTION", 0.3),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(target, value)
            assert count_pending() == 2, target
    assert count_pending() == 0

    weight_times = get_weight_times()
    with monkeypatch.context() as patch:
        patch.setattr(metrics, "compute_correctness", lambda scores, problems: np.full(len(problems), 0.75))
        result = vasr.reproduce("i-raven", **options)
        assert [cell.measured for cell in get_measured_cells(result).values()] == [0.75] * 2
    assert vasr.reproduce("i-raven", **options).pending == 2
    assert get_weight_times() == weight_times  # a metric's change needs no training

    *_, source_file, target_file = sorted(data.glob("I-RAVEN*/*/*train.npz"))
    shutil.copy(source_file, target_file)
    assert count_pending() == 1


@pytest.mark.slow
def test_each_dataset_is_generated_and_opened_once(tmp_path, monkeypatch):
    for name in ("generate", "open_dataset"):
        monkeypatch.setattr(sources, name, Mock(wraps=getattr(sources, name)))
    result = vasr.reproduce("i-raven", out=tmp_path, reasoners="candidates-only", budget=0.001, seeds=2)
    assert (result.pending, sources.generate.call_count, sources.open_dataset.call_count) == (12, 6, 6)
    frame = result.to_frame().set_index(["row", "column"])
    assert frame["measured"].dropna().to_dict() == {
        key: cell.measured for key, cell in get_measured_cells(result).items()
    }


def test_dataset_without_test_split_is_rejected_before_training(tmp_path):
    vasr.generate("a-size", count=8, configurations=["center"], out=tmp_path / "a-size")
    with pytest.raises(vasr.UserError, match="a-size has no test problems"):
        vasr.reproduce("i-raven", data=tmp_path, out=tmp_path / "out")


@pytest.mark.slow
def test_dry_run_estimates_and_writes_nothing(tmp_path):
    small, large = (
        vasr.reproduce("i-raven", out=tmp_path / "out", reasoners="induction", dry_run=True, **changes)
        for changes in ({"seeds": 1, "budget": 0.01}, {})
    )
    assert (small.pending, large.pending, get_measured_cells(large), large.files) == (6, 18, {}, [])
    assert min(small.estimate, large.estimate) > 0
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("pgm",), "attrs.line.type.tar.gz, attrs.shape.color.tar.gz, extrapolation.tar.gz from https://"),
        (("vasr", "--data", "."), "vasr_dataset.zip"),
        (("i-raven", "--data", "."), "holds none of the data sets"),
        (("table-7",), "Choose from"),
        (("i-raven", "--budget", 5), "at most 1"),
        (("i-raven", "--backbone", "clip-b32"), "for vasr and kiva"),
        (("i-raven", "--reasoners", "relation"), "it reads vectors"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_work(run_cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, _, err = run_cli("reproduce", *arguments)
    assert (status, message in err, list(tmp_path.iterdir())) == (2, True, [])

import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import torch

import vasr
from tests.conftest import format_flags, skip_unless_ci
from vasr.data.photos.dataset import PhotoDataset
from vasr.engine.evaluation.evaluator import SplitEvaluator
from vasr.engine.training.trainer import Trainer

SOURCE = """
import torch
import vasr

class Projected(vasr.Reasoner):
    def __init__(self, task, size=4, sign=1):
        super().__init__(task)
        self.project, self.sign = torch.nn.Linear(task.width, size), sign

    def forward(self, context, candidates):
        a, b, c = self.project(context).split(1, dim=1)
        return self.sign * torch.cosine_similarity(self.project(candidates), c + b - a, dim=-1)
"""


@pytest.fixture
def reasoner_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "my-models.py").write_text(SOURCE)
    yield tmp_path / "my-models.py"
    sys.modules.pop("my_models", None)


def record_calls(monkeypatch, owner, name):
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda self, *args: calls.append(args) or method(self, *args))
    return calls


def test_interrupted_sweep_resumes_to_the_same_tables(
    run_cli, photo_dataset, warm_cache_options, reasoner_file, tmp_path, monkeypatch
):
    def run_sweep(name):
        return run_cli(
            *("compare", photo_dataset, "--reasoners", f"{reasoner_file}:Projected", "--seeds", 2, "--max-steps", 2),
            *("--sweep", "Projected.sign=-1,1", "--sweep", "learning-rate=1e-3,1e-4", "--out", tmp_path / name),
            *("--table", tmp_path / f"{name}.tex", "--sweep-table", tmp_path / f"{name}.csv", "--json"),
            *format_flags(warm_cache_options),
        )

    loads = record_calls(monkeypatch, PhotoDataset, "load_problems")
    evaluations = record_calls(monkeypatch, SplitEvaluator, "__call__")
    status, output, error = run_sweep("whole")
    assert status == 0, error
    result = json.loads(output)
    assert sorted(split for split, _ in loads) == ["dev", "test", "train"]
    (selected,) = (row for row in result["sweep"] if row["selected"])
    assert len(result["sweep"]) == 4
    assert selected["settings"]["sign"] == 1
    assert selected["dev_accuracy"] == max(row["dev_accuracy"] for row in result["sweep"])
    tested = [run.config for (run,) in evaluations if run.name == "my_models:Projected"]
    assert [(config.seed, config.options, config.recipe.learning_rate) for config in tested] == [
        (seed, {"sign": 1}, selected["settings"]["learning_rate"]) for seed in (0, 1)
    ]

    steps, train_batch = [], Trainer._train_batch

    def interrupt_tenth_step(trainer, rows):
        steps.append(rows)
        if len(steps) == 10:
            raise KeyboardInterrupt
        train_batch(trainer, rows)

    monkeypatch.setattr(Trainer, "_train_batch", interrupt_tenth_step)
    assert [run_sweep("resumed")[0] for _ in range(2)] == [130, 0]
    assert len(steps) == (8 + 2) * 2 + 2  # with the control's two runs; only the interrupted run starts again
    for suffix in ("tex", "csv"):
        assert (tmp_path / f"resumed.{suffix}").read_text() == (tmp_path / f"whole.{suffix}").read_text()
    assert pd.read_csv(tmp_path / "whole.csv")["sign"].tolist() == [-1, -1, 1, 1]


def test_compare_passes_training_options_to_a_local_class(photo_dataset, warm_cache_options, tmp_path):
    class Scaled(vasr.Reasoner):
        def __init__(self, task):
            super().__init__(task)
            self.scale = torch.nn.Parameter(torch.rand(task.width))

        def forward(self, context, candidates):
            return (self.scale * candidates * context[:, 2:]).sum(2)

    vasr.train(photo_dataset, reasoner=Scaled, max_steps=1, out=tmp_path / "first", **warm_cache_options)
    options = {"init": tmp_path / "first", "seed": 7, "learning_rate": 0.03, "batch_size": 16, "max_steps": 2}
    options["cache"] = warm_cache_options["cache"]
    vasr.train(photo_dataset, reasoner=Scaled, out=tmp_path / "trained", **options)
    result = vasr.compare(photo_dataset, reasoners=Scaled, out=tmp_path / "runs", names={Scaled: "Mine"}, **options)
    (compared,) = (tmp_path / "runs").glob("*Scaled-7/weights.safetensors")
    assert compared.read_bytes() == (tmp_path / "trained/weights.safetensors").read_bytes()
    assert result.results[0].label == "Mine"


def test_run_of_a_file_is_loaded_only_when_the_file_is_named(
    photo_dataset, warm_cache_options, reasoner_file, tmp_path
):
    name, run = f"{reasoner_file}:Projected", tmp_path / "run"
    trained = vasr.train(photo_dataset, reasoner=name, max_steps=1, out=run, **warm_cache_options)
    assert str(tmp_path) not in (run / "config.json").read_text()
    del sys.modules["my_models"]
    with pytest.raises(vasr.UserError, match="If you trust it"):
        vasr.eval(photo_dataset, run=run, **warm_cache_options)
    result = vasr.eval(photo_dataset, run=run, reasoner=name, split="dev", **warm_cache_options)
    assert result.accuracy == trained.dev_accuracy
    with pytest.raises(vasr.UserError, match=r"no class 'Other'\. It defines: Projected"):
        vasr.eval(photo_dataset, reasoner=f"{reasoner_file}:Other")


def test_latex_tables_compile_and_fit_the_page(photo_dataset, warm_cache_options, reasoner_file, tmp_path):
    if not shutil.which("pdflatex"):
        skip_unless_ci("needs pdflatex and booktabs")
    name = f"{reasoner_file}:Projected"
    names = {name: "my_model & co, 100%", "arithmetic": "[α] #1 $x^2$ ~ {a|b} \\ é", photo_dataset.name: "A_1 & B"}
    result = vasr.compare(
        photo_dataset,
        reasoners=[name, "arithmetic"],
        sweep={"size": [2, 8]},
        seeds=2,
        max_steps=1,
        names=names,
        table=tmp_path / "table.tex",
        sweep_table=tmp_path / "sweep.tex",
        **warm_cache_options,
    )
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\ifdefined\shrink\usepackage{graphicx}\fi\begin{document}"
        r"\begin{table}\centering\input{table}\end{table}\begin{table}\input{sweep}\end{table}\end{document}"
    )
    for source in (r"\input{paper}", r"\def\shrink{}\input{paper}"):
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", source]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
        assert process.returncode == 0, process.stdout
    assert "Overfull" not in process.stdout

    _, reasoners, controls = (tmp_path / "table.tex").read_text().split(r"\midrule")
    mine, best = result.results[0], max(result.results, key=lambda row: row.accuracy)
    (line,) = (line for line in reasoners.splitlines() if line.startswith(r"my\_model \& co, 100\% & 2 & "))
    assert line.count(r"\pm") == 1
    assert rf"\ensuremath{{\pm}} {100 * mine.std:.1f} (" in line
    assert rf"\textbf{{{100 * best.accuracy:.1f}}} " in reasoners + controls
    assert "nearest-c" in controls
    assert "nearest-c" not in reasoners

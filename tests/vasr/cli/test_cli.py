import argparse
import dataclasses
import inspect
import json
import subprocess
import sys

import pandas as pd
import pytest
import torch

import vasr
from tests.conftest import build_command, format_flags
from vasr.cli.arguments import build_parser
from vasr.cli.display import RESULT_PRINTERS
from vasr.core.config import DataConfig, TrainConfig
from vasr.core.metrics import compute_calibration_error, fit_temperature


class ConstantScoreReasoner(vasr.Reasoner):
    def forward(self, context, candidates):
        return torch.zeros(candidates.shape[:2])


def test_help_imports_no_torch():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "vasr", "--help"], capture_output=True, text=True
    )
    assert "compare" in process.stdout
    assert "torch" not in process.stderr
    assert "numpy" not in process.stderr
    assert "pandas" not in process.stderr


def test_a_closed_pipe_gives_no_traceback():
    with subprocess.Popen(build_command("cache", "--json"), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 1


def test_each_command_is_a_function_with_the_same_options():
    (commands,) = (
        action.choices for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction)
    )
    assert set(commands) == set(RESULT_PRINTERS)
    shared = {field.name for config in (DataConfig, TrainConfig) for field in dataclasses.fields(config)}
    for name, subparser in commands.items():
        parameters = set(inspect.signature(getattr(vasr, name)).parameters)
        options_in_parser = {action.dest for action in subparser._actions} - {"help", "json", "quiet"}
        forwarded = shared | set(inspect.signature(vasr.Solver).parameters if name == "solve" else ())
        assert (
            parameters - {"options", "block"}
            <= options_in_parser
            <= parameters | (forwarded if "options" in parameters else set())
        ), name


def test_compare_shows_the_controls_and_chance(run_cli, photo_dataset, warm_cache_options, tmp_path):
    arguments = (
        "compare",
        photo_dataset,
        "--reasoners",
        "arithmetic",
        "concat",
        "--seeds=2",
        "--epochs=2",
        "--out",
        tmp_path,
        *format_flags(warm_cache_options),
    )
    status, out, _ = run_cli(*arguments, "--json")
    results = {result["reasoner"]: result for result in json.loads(out)["results"]}
    assert status == 0
    assert list(results) == ["arithmetic", "concat", "candidates-only", "nearest-b", "nearest-c", "farthest-a"]
    assert (
        results["arithmetic"]["accuracy"]
        == vasr.eval(photo_dataset, reasoner="arithmetic", **warm_cache_options).accuracy
    )
    seeds = [
        vasr.eval(photo_dataset, run=tmp_path / f"concat-{seed}", **warm_cache_options).accuracy for seed in (0, 1)
    ]
    assert results["concat"]["accuracies"] == seeds
    _, out, err = run_cli(*arguments)
    assert "chance" in out
    assert f"{sum(seeds) / 2:.1%}" in out
    assert "Resuming" in err  # the runs were saved


def test_compare_rejects_training_split(photo_dataset, warm_cache_options):
    with pytest.raises(vasr.UserError, match="also its training"):
        vasr.compare(photo_dataset / "train.csv", **warm_cache_options)


def test_k_way_tie_scores_one_over_k(photo_dataset, warm_cache_options):
    result = vasr.eval(photo_dataset, reasoner=f"{__name__}:ConstantScoreReasoner", **warm_cache_options)
    assert result.accuracy == 0.25
    assert sum(score.n for score in result.breakdown["different_key"].values()) == result.n == 80


def test_calibration_recovers_a_known_temperature():
    torch.manual_seed(0)
    logits = 2 * torch.randn(20_000, 4)
    answer = torch.distributions.Categorical(logits=logits).sample()
    assert fit_temperature(logits * 0.05, answer) == pytest.approx(0.05, rel=0.05)
    correct = (logits.argmax(1) == answer).double().numpy()
    assert (
        compute_calibration_error(logits.softmax(1), correct)
        < 0.015
        < 0.1
        < compute_calibration_error((4 * logits).softmax(1), correct)
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("eval", "--reasoner", "arithmetik"), "Choose from"),
        (("eval", "--reasoner", "pong"), "needs training"),
        (("eval", "--labels", "labels.csv"), "Add --gallery"),
        (("eval", "--facet", "colour=red,blue"), "needs a backbone that reads text"),
        (("eval", "--facet", "colour=red,RED"), "at least two different words"),
        (("eval", "--facet", "colour"), "takes NAME=WORD"),
        (("eval", "--reasoner", "arithmetic", "--backbone", "a", "--backbone", "b"), "--backbone is given twice"),
        (("eval", "--reasoner", "arithmetic", "--predictions", "p.xlsx"), "End its name with .csv"),
        (("eval", "--run", "nowhere"), "is not a run"),
        (("eval", "--reasoner", "arithmetic", "--split", "holdout"), "no holdout table"),
        (("eval", "--reasoner", "arithmetic", "--backbone", "clip"), "no backbone 'clip'"),
        (("eval", "--reasoner", "arithmetic", "--backbone", "timm:resnet18.a1_in2k"), "Did you mean"),
        (("eval", "--reasoner", "arithmetic", "--device", "abacus"), "no device"),
        (("train", "--reasoner", "pong", "--out", "run", "--epochs", "0"), "--epochs must be above 0"),
    ],
)
def test_user_error_prints_one_line(
    run_cli, photo_dataset, warm_cache_options, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    options = {key: value for key, value in warm_cache_options.items() if f"--{key}" not in arguments}
    status, out, err = run_cli(arguments[0], photo_dataset, "--quiet", *format_flags(options), *arguments[1:])
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert message in err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("fault", ["missing", "truncated"])
def test_dataset_with_unreadable_image_is_rejected(run_cli, dataset_copy, warm_cache_options, tmp_path, fault):
    image = dataset_copy / "images" / (name := pd.read_csv(dataset_copy / "train.csv").B_img[0])
    content = image.read_bytes()
    vasr.embed(dataset_copy, **warm_cache_options)
    image.unlink() if fault == "missing" else image.write_bytes(content[:900])
    arguments = (
        "train",
        dataset_copy,
        "--reasoner",
        "candidates-only",
        "--epochs",
        1,
        "--out",
        tmp_path / "run",
        *format_flags(warm_cache_options),
    )
    status, _, err = run_cli(*arguments)
    assert status == 2
    assert f"train.csv, row 2 needs {name}" in err
    assert not (tmp_path / "run").exists()
    image.write_bytes(content)
    assert run_cli(*arguments)[0] == 0


def test_labels_are_escaped_in_tables_and_csv(run_cli, dataset_copy, warm_cache_options, tmp_path):
    frame = pd.read_csv(dataset_copy / "test.csv")
    frame.assign(different_key=["=1+1", "[/bold]"] * 40).to_csv(dataset_copy / "test.csv", index=False)
    _, out, _ = run_cli(
        "eval",
        dataset_copy,
        "--reasoner",
        "arithmetic",
        "--predictions",
        tmp_path / "p.csv",
        *format_flags(warm_cache_options),
    )
    assert "[/bold]" in out
    assert set(pd.read_csv(tmp_path / "p.csv").different_key) == {"'=1+1", "[/bold]"}


def test_unknown_option_shows_subcommand_usage(run_cli, capsys):
    with pytest.raises(SystemExit, match="2"):
        run_cli("eval", "DATA", "--galery")
    error = capsys.readouterr().err
    assert error.startswith("usage: vasr eval")
    assert "Did you mean --gallery?" in error


def test_train_prints_its_score_and_default_reasoner_score(
    run_cli, photo_dataset, warm_cache_options, tmp_path, monkeypatch
):
    arguments = "train", photo_dataset, "--reasoner", "concat", *format_flags(warm_cache_options)
    _, out, err = run_cli(*arguments, "--epochs=30", "--out", tmp_path / "short")
    _, default_line, *notes = out.splitlines()  # a note follows if the run does not beat the default
    assert default_line.startswith("adaptive, the default, with no training: ")
    assert all("do not show that this run is better" in note for note in notes)
    assert len([line for line in err.splitlines() if not line.startswith("Loading ")]) == 1, err
    assert out.startswith(f"concat ({warm_cache_options['backbone'].name}, ")
    monkeypatch.setattr("vasr.engine.training.trainer.LOG_SECONDS", 0)
    assert "Training: epoch 1, loss" in run_cli(*arguments, "--epochs=2", "--out", tmp_path / "long")[2]

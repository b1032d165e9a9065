"""A published run leaks no local path, imports no untrusted code, and reports corrupt files."""

import json
import shutil
import subprocess

import pandas as pd
import pytest

import vasr
from tests.conftest import build_command, format_flags
from vasr.engine.runs.config import read_config

MODULE = """
import pathlib
from reasoners.vector.zero_shot import Arithmetic
pathlib.Path("imported").touch()
class Custom(Arithmetic):
    pass
"""


@pytest.fixture
def run(photo_dataset, warm_cache_options, tmp_path):
    vasr.train(photo_dataset, reasoner="concat", epochs=1, out=tmp_path / "run", **warm_cache_options)
    return tmp_path / "run"


def test_run_stores_no_local_path_and_still_finds_its_data(dataset_copy, warm_cache_options, tmp_path, monkeypatch):
    table = pd.read_csv(dataset_copy / "dev.csv")
    table.replace(r"(\w+/\w+/\d+\.jpg)", rf"{dataset_copy}/images/\1", regex=True).to_csv(
        dataset_copy / "dev.csv", index=False
    )
    vasr.train(
        dataset_copy,
        reasoner="concat",
        epochs=1,
        images=dataset_copy / "images",
        out=tmp_path / "run",
        **warm_cache_options,
    )
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    vasr.report(moved, split="dev", out=moved / "report.html")
    for file in moved.iterdir():
        assert tmp_path.parent.name.encode() not in file.read_bytes(), file.name

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    with pytest.raises(vasr.UserError, match="Give its directory as --backbone"):
        vasr.eval(dataset_copy, run=moved, cache=tmp_path / "empty")
    with pytest.raises(vasr.UserError, match="Give --data"):
        vasr.report(moved, out=tmp_path / "report.html")
    assert vasr.eval(dataset_copy, run=moved, cache=warm_cache_options["cache"]).n == 80


@pytest.mark.slow
def test_loading_run_imports_no_untrusted_module(photo_dataset, warm_cache_options, tmp_path):
    vasr.train(photo_dataset, reasoner="arithmetic", out=(run := tmp_path / "run"), **warm_cache_options)
    (run / "config.json").write_text((run / "config.json").read_text().replace("arithmetic", "hello:Custom"))
    (run / "hello.py").write_text(MODULE)
    command = build_command("eval", photo_dataset, "--run", ".", *format_flags(warm_cache_options))
    process = subprocess.run(command, cwd=run, capture_output=True, text=True)
    assert (process.returncode, "--reasoner" in process.stderr, (run / "imported").exists()) == (2, True, False)
    subprocess.run([*command, "--reasoner", "hello:Custom"], cwd=run, check=True)
    assert (run / "imported").exists()


@pytest.mark.parametrize("name", ["weights", "trained-on", "checkpoint"])
def test_corrupt_file_is_reported(run_cli, photo_dataset, warm_cache_options, run, name):
    file = run / f"{name}.safetensors"
    file.write_bytes(file.read_bytes()[:-64] + bytes(64))
    resume_arguments = "train", photo_dataset, "--reasoner", "concat", "--out", run
    status, _, err = run_cli(
        *(resume_arguments if name == "checkpoint" else ("eval", photo_dataset, "--run", run)),
        *format_flags(warm_cache_options),
    )
    assert (status, f"{file} is damaged" in err) == (2, True)


def test_missing_config_key_gives_one_line_error(run_cli, photo_dataset, warm_cache_options, run):
    config = json.loads((run / "config.json").read_text())
    for key in config.keys() - {"versions", "local"}:
        (run / "config.json").write_text(json.dumps({name: config[name] for name in config if name != key}))
        status, _, err = run_cli("eval", photo_dataset, "--run", run, *format_flags(warm_cache_options))
        assert (status, len(err.splitlines())) == (2, 1), key


@pytest.mark.parametrize(("key", "value"), [("options", []), ("omit", "Progression"), ("seed", "0"), ("data", None)])
def test_mistyped_config_value_is_reported(run, key, value):
    config = json.loads((run / "config.json").read_text())
    assert read_config(run).to_json() == config
    (run / "config.json").write_text(json.dumps(config | {key: value}))
    with pytest.raises(vasr.UserError, match=f"is damaged .{key} is .*, expected"):
        read_config(run)


def test_edited_model_card_is_preserved(photo_dataset, warm_cache_options, run, tmp_path):
    edited = shutil.copytree(run, tmp_path / "edited")
    (edited / "README.md").write_text(text := (run / "README.md").read_text().replace("trained with", "by us, with"))
    for directory in (run, edited):
        vasr.train(photo_dataset, reasoner="concat", epochs=2, out=directory, **warm_cache_options)
    assert "2 epochs" in (run / "README.md").read_text()
    assert (edited / "README.md").read_text() == text

"""The output writer: which files it may replace, and that no module bypasses it."""

import ast
import json
import shutil
from pathlib import Path

import pytest

import vasr
from embeddings.runtime.hashing import compute_digest
from tests.vasr.commands.test_build import write_labelled_files
from vasr.core import outputs
from vasr.core.files import write_csv, write_text
from vasr.data.photos.labels import read_label_table

STORED = Path(__file__).parents[2] / "stored"
# These write the program's own state, which users do not edit, or write within the staging directory.
UNCHECKED_WRITERS = {
    "core/files.py", "core/checksums.py", "engine/tensor_file.py", "engine/runs/local_state.py",
    "engine/runs/directory.py", "engine/training/train_run.py", "papers/jobs.py", "commands/build.py",
    "engine/solving/feedback_table.py",  # only appends, so it replaces nothing
    "commands/export.py",  # writes into a new directory
}  # fmt: skip
WRITE_METHODS = {"write_text", "write_bytes", "save", "savez", "savefig", "to_csv", "to_parquet", "copy", "copyfile"}


def is_unchecked_write(call):
    """Return whether a call may write to a path other than the writer's `temporary`, or an open file or a buffer."""
    name = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
    operands = [getattr(call.func, "value", None), *call.args[:1]]
    identifiers = {node.id for operand in filter(None, operands) for node in ast.walk(operand) if hasattr(node, "id")}
    if name in ("write_json", "commit_temporary") or getattr(call.func, "id", None) == "write_atomically":
        return True
    if name == "open":
        is_write = any(getattr(argument, "value", None) in ("w", "wb", "a", "ab") for argument in call.args)
    else:
        is_method = isinstance(call.func, ast.Attribute) and bool(call.args)
        is_write = is_method and name in WRITE_METHODS and (name != "copy" or "shutil" in identifiers)
    return is_write and identifiers.isdisjoint({"temporary", "buffer", "file", "member", "archive", "checkpoint"})


def test_no_module_bypasses_the_writer():
    root = Path(vasr.__file__).parent
    writers = {
        path.relative_to(root).as_posix()
        for path in root.rglob("*.py")
        if any(
            isinstance(node, ast.Call) and is_unchecked_write(node) for node in ast.walk(ast.parse(path.read_bytes()))
        )
    }
    assert writers - UNCHECKED_WRITERS == {"core/outputs.py"}


def test_file_edited_after_the_early_check_is_kept(tmp_path):
    def write_during_edit():
        with outputs.PREDICTIONS.write_atomically(path) as temporary:
            temporary.write_text("second")
            path.write_text("edited")

    write_text(path := tmp_path / "p.csv", "first", outputs.PREDICTIONS)
    with pytest.raises(vasr.UserError, match="was edited"):
        write_during_edit()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["edited"]


def test_moved_output_is_replaced_on_this_machine_only(tmp_path, monkeypatch):
    write_text(tmp_path / "first.txt", "first")
    write_text(moved := (tmp_path / "first.txt").rename(tmp_path / "moved.txt"), "second")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other-machine"))
    with pytest.raises(vasr.UserError, match="not recorded on this machine"):
        write_text(moved, "third")
    assert moved.read_text() == "second"


def test_unwritable_state_directory_does_not_prevent_an_output(tmp_path, monkeypatch):
    (tmp_path / "state").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    write_text(tmp_path / "a.txt", "first")
    assert (tmp_path / "a.txt").read_text() == "first"


@pytest.mark.parametrize("name", ["README.md", "predictions.csv"])
def test_resume_updates_run_files_unless_edited(photo_dataset, warm_cache_options, tmp_path, monkeypatch, name):
    vasr.train(photo_dataset, reasoner="concat", epochs=1, out=tmp_path / "run", **warm_cache_options)
    edited_file = shutil.copytree(tmp_path / "run", tmp_path / "edited") / name
    edited_file.write_text(edited_text := "".join(edited_file.read_text().splitlines(keepends=True)[:-1]))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other-machine"))
    for run in ("run", "edited"):
        vasr.train(photo_dataset, reasoner="concat", epochs=2, out=tmp_path / run, **warm_cache_options)
    assert edited_file.read_text() == edited_text
    new_text = edited_file.with_stem(f"{edited_file.stem}.new").read_text()
    assert new_text == (tmp_path / "run" / name).read_text()
    assert not list(tmp_path.glob("run/*.new.*"))


@pytest.mark.parametrize("is_edited", [False, True])
def test_card_of_format_2_is_replaced_unless_its_comment_was_removed(tmp_path, is_edited):
    stored = shutil.copytree(STORED / "2", tmp_path / "stored")
    card = stored / "symbol-run/README.md"
    if is_edited:
        card.write_text(card.read_text().rpartition("\n<!--")[0])
    old_text = card.read_text()
    vasr.train(stored / "store", reasoner="induction", epochs=4, out=card.parent)
    assert (card.read_text() == old_text) == is_edited


def test_dataset_of_the_last_release_is_rebuilt_unless_edited(tmp_path):
    write_labelled_files(tmp_path, 0, count=120)
    out = tmp_path / "out"
    vasr.build(tmp_path / "labels.csv", out=out, count=30)
    (out / ".vasr-outputs.json").unlink()
    digests = {path.stem: compute_digest(path.read_bytes()).hex() for path in out.glob("*.csv")}
    (out / "dataset.json").write_text(json.dumps(json.loads((out / "dataset.json").read_text()) | {"tables": digests}))
    edited = shutil.copytree(out, tmp_path / "edited")
    (edited / "dev.csv").write_text((out / "dev.csv").read_text() + "\n")
    assert vasr.build(tmp_path / "labels.csv", out=out, count=45).problems["dev"] == 3
    with pytest.raises(vasr.UserError, match=r"dev\.csv exists"):
        vasr.build(tmp_path / "labels.csv", out=edited, count=45)


def test_csv_reads_back_equal(tmp_path):
    cells = ["=1+1", "+20 degrees", "-5", "@home", "'=1", "''-2", "'tis", 'a "b", c', "a;b", "two\nlines", "красный"]
    (tmp_path / "0.jpg").write_text("image")
    write_csv(tmp_path / "table.csv", {"path": ["0.jpg"] * len(cells), "=name": cells})
    assert read_label_table(tmp_path / "table.csv", None).columns == {"=name": cells}
    assert "\n0.jpg,'=1+1\n" in (tmp_path / "table.csv").read_text()

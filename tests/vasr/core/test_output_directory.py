"""A directory of outputs is replaced all at once, under a lock."""

import errno
import itertools
import os
import shutil
import sys

import pytest

import vasr
from tests.vasr.commands.test_build import write_labelled_files

NAMES = ("train.csv", "dev.csv", "test.csv", "image-labels.csv", "dataset.json")
MUTATIONS = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "os.symlink"}


def read_outputs(directory):
    return {name: (directory / name).read_bytes() for name in NAMES if (directory / name).exists()}


def list_visible_names(directory):
    return sorted(path.name for path in directory.glob("[!.]*") if not path.is_symlink())


@pytest.fixture(scope="module")
def on_mutation():
    """A list of callbacks that are called before each change to the file system."""
    callbacks = []

    def call_callbacks(event, arguments):
        if callbacks and (event in MUTATIONS or (event == "open" and arguments[2] & os.O_CREAT)):
            callback = callbacks.pop()  # its own changes do not count
            try:
                callback(event, arguments)
            finally:
                callbacks.append(callback)

    sys.addaudithook(call_callbacks)
    return callbacks


@pytest.fixture
def build(tmp_path, on_mutation):
    """Build with a seed into a directory that also holds a file of the user's."""
    # With balanced labels, the first round of sampling yields enough analogies.
    labels = write_labelled_files(tmp_path, 0, count=120).assign(first=list("ab") * 60, second=list("xxyy") * 30)
    labels.to_csv(tmp_path / "labels.csv")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/notes.txt").write_text("mine")

    def build_with_seed(seed, callback=None, name="out"):
        on_mutation[:] = [callback] if callback else []
        try:
            vasr.build(tmp_path / "labels.csv", out=tmp_path / name, count=30, seed=seed)
        finally:
            on_mutation.clear()
        return read_outputs(tmp_path / name)

    return build_with_seed


@pytest.mark.parametrize("is_first_build", [False, True])
def test_kill_at_any_step_leaves_old_or_new_state(build, tmp_path, is_first_build):
    """A copy of the directory before each step is what a kill at that step leaves."""
    old_state = {} if is_first_build else build(0)
    snapshots = []

    def take_snapshot(*_):
        snapshots.append(shutil.copytree(tmp_path / "out", tmp_path / f"killed-{len(snapshots)}", symlinks=True))

    new_state = build(1, take_snapshot)
    states = [read_outputs(snapshot) for snapshot in snapshots]
    assert [state for state, _ in itertools.groupby(states)] == [old_state, new_state]
    for snapshot in snapshots[-20::4]:
        assert build(1, name=snapshot.name) == new_state
        assert list_visible_names(snapshot) == sorted([*NAMES, "notes.txt"])
        assert not (snapshot / ".vasr-staging").exists()


def test_full_disk_at_any_step_keeps_old_state(build, tmp_path):
    old_state = build(0)
    for failing_step in itertools.count():
        steps = itertools.count()

        def fill_disk(event, arguments, steps=steps, failing_step=failing_step):
            allocates = event not in ("os.rename", "os.remove", "os.rmdir") and ".vasr-staging" in str(arguments)
            if allocates and next(steps) >= failing_step:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        try:
            new_state = build(1, fill_disk)
            break
        except vasr.UserError as error:
            message = str(error)
        assert "No space left" in message
        assert read_outputs(tmp_path / "out") == old_state
    assert failing_step > len(NAMES)
    assert new_state == build(1, name="other") != old_state


def test_second_concurrent_build_is_refused(build, tmp_path):
    refusals = []

    def start_second_build(event, arguments):
        if event == "os.rename" and str(arguments[1]).endswith(NAMES):
            with pytest.raises(vasr.UserError, match="Another process") as refusal:
                vasr.build(tmp_path / "labels.csv", out=tmp_path / "out", count=30, seed=2)
            refusals.append(refusal)

    assert build(1, start_second_build) == build(1, name="other")
    assert len(refusals) >= len(NAMES)


def test_file_system_without_links_rolls_back_on_error(build, tmp_path):
    old_state, locked_names = build(0), ["train.csv"]

    def refuse_links(event, arguments):
        if event == "os.symlink" or (
            event == "os.rename" and any(arguments[0] == str(tmp_path / "out" / name) for name in locked_names)
        ):
            raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))

    with pytest.raises(vasr.UserError, match="not permitted"):  # as when a spreadsheet has the table open
        build(1, refuse_links)
    assert read_outputs(tmp_path / "out") == old_state
    locked_names.clear()
    assert build(1, refuse_links) == build(1, name="other") != old_state


def test_table_edited_during_build_is_kept(build, tmp_path):
    old_state = build(0)

    def edit_table(event, arguments):
        if event == "os.rename" and ".vasr-staging" in str(arguments[1]):
            (tmp_path / "out/dev.csv").write_bytes(b"edited")

    with pytest.raises(vasr.UserError, match=r"dev\.csv exists"):
        build(1, edit_table)
    assert read_outputs(tmp_path / "out") == old_state | {"dev.csv": b"edited"}


def test_dataset_copied_to_another_machine_is_rebuilt(build, tmp_path, monkeypatch):
    old_state = build(0)
    shutil.copytree(tmp_path / "out", tmp_path / "copied")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other-state"))
    assert build(1, name="copied") == build(1) != old_state

"""Weights are never used under edited code, and a rename or a docstring invalidates nothing."""

import importlib
import json
import sys

import pytest
import torch

import reasoners
import vasr
from vasr.core.files import to_file_name
from vasr.data.base import make_placeholder_task
from vasr.engine.runs.behaviour import make_training_probe
from vasr.engine.tensor_file import load_tensors, save_tensors

RUN_DIRECTORY = f"runs/{to_file_name('gated:Gated-0')}"  # as `compare` names it
HELPER = "def squash(values):\n    return values.sigmoid()\n"
SOURCE = """
import torch, vasr
from gate_helper import squash

SCALE = 10


class Gated(vasr.Reasoner):
    recipe = vasr.Recipe(epochs=1, batch_size=256)

    def __init__(self, task):
        super().__init__(task)
        self.project = torch.nn.Linear(task.width, 8)
        self.gate = torch.nn.Parameter(torch.zeros(8))
        self.dropout = torch.nn.Dropout(0.1)

    def forward(self, context, candidates):
        first, second, third = self.dropout(self.project(context)).split(1, dim=1)
        target = third + squash(self.gate) * (second - first)
        return SCALE * torch.cosine_similarity(self.project(candidates), target, dim=-1)

    def loss(self, batch):
        return torch.nn.functional.cross_entropy(self(batch.context, batch.candidates), batch.answer)
"""
SCORING_EDITS = {
    "forward": {"gated": SOURCE.replace("second - first", "first - second")},
    "constant": {"gated": SOURCE.replace("SCALE = 10", "SCALE = 10.1")},
    "helper": {"gated": SOURCE, "gate_helper": HELPER.replace("sigmoid", "tanh")},
}
TRAINING_EDITS = {
    "loss": {"gated": SOURCE.replace("batch.answer)", "batch.answer, label_smoothing=0.1)")},
    "dropout": {"gated": SOURCE.replace("Dropout(0.1)", "Dropout(0.3)")},
    "initialisation": {"gated": SOURCE.replace("torch.zeros", "torch.ones")},
    "gradient": {"gated": SOURCE.replace("(second - first)", "(second - first).detach()")},
}


@pytest.fixture
def write_modules(tmp_path, monkeypatch):
    """Return a function that replaces the user's modules, as if a new process were to import them."""
    directory = tmp_path / "modules"
    directory.mkdir()
    monkeypatch.syspath_prepend(directory)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def delete_modules():
        for path in directory.glob("*.py"):
            sys.modules.pop(path.stem, None)
            path.unlink()

    def write(**sources):
        delete_modules()
        for name, source in ({"gate_helper": HELPER} | sources).items():
            (directory / f"{name}.py").write_text(source)
        importlib.invalidate_caches()

    write(gated=SOURCE)
    yield write
    delete_modules()


def read_files(directory):
    return {path: path.read_bytes() for path in directory.glob("[!.]*")}


@pytest.mark.parametrize("edit", SCORING_EDITS)
def test_every_command_rejects_weights_after_scoring_edit(
    photo_dataset, warm_cache_options, tmp_path, write_modules, edit
):
    name, run = "gated:Gated", tmp_path / RUN_DIRECTORY
    vasr.train(photo_dataset, reasoner=name, out=run, **warm_cache_options)
    files, images = read_files(run), sorted(photo_dataset.glob("images/cat/plain/*.jpg"))
    write_modules(**SCORING_EDITS[edit])
    for call in (
        lambda: vasr.train(photo_dataset, reasoner=name, out=run, **warm_cache_options),
        lambda: vasr.train(photo_dataset, reasoner=name, init=run, out=tmp_path / "next", **warm_cache_options),
        lambda: vasr.compare(photo_dataset, reasoners=name, out=run.parent, **warm_cache_options),
        lambda: vasr.compare(photo_dataset, reasoners=name, runs=run, **warm_cache_options),
        lambda: vasr.eval(photo_dataset, reasoner=name, run=run, **warm_cache_options),
        lambda: vasr.report(run, reasoners=name, out=tmp_path / "report.html", **warm_cache_options),
        lambda: vasr.Solver(reasoner=name, run=run, **warm_cache_options).solve(*images[:3], images[3:7]),
    ):
        with pytest.raises(vasr.UserError, match="code of gated:Gated has changed"):
            call()
    assert read_files(run) == files


@pytest.mark.parametrize("edit", TRAINING_EDITS)
def test_training_edit_blocks_resuming_but_not_scoring(
    photo_dataset, warm_cache_options, tmp_path, write_modules, edit
):
    options = {"reasoner": "gated:Gated", **warm_cache_options}
    result = vasr.train(photo_dataset, out=tmp_path / "run", **options)
    write_modules(**TRAINING_EDITS[edit])
    assert vasr.eval(photo_dataset, run=tmp_path / "run", split="dev", **options).accuracy == result.dev_accuracy
    (tmp_path / "run/weights.safetensors").unlink()  # as if it had been killed
    with pytest.raises(vasr.UserError, match="has changed"):
        vasr.train(photo_dataset, out=tmp_path / "run", **options)


def test_renames_and_docstrings_preserve_run(photo_dataset, warm_cache_options, tmp_path, write_modules, caplog):
    caplog.set_level("INFO", "vasr")
    expected = vasr.compare(
        photo_dataset, reasoners="gated:Gated", epochs=1, out=tmp_path / "runs", **warm_cache_options
    ).results[0]
    renamed = SOURCE.replace("target", "query").replace("squash", "activate").replace("SCALE", "TEMPERATURE")
    renamed = renamed.replace("Reasoner):\n", 'Reasoner):\n    """A docstring."""\n')
    helper = HELPER.replace("squash", "activate")
    for module, class_name in (("gated", "Gated"), ("gated", "Gate"), ("moved", "Other")):
        write_modules(**{module: renamed.replace("Gated", class_name), "gate_helper": helper})
        name = f"{module}:{class_name}"
        caplog.clear()
        row = vasr.compare(
            photo_dataset, reasoners=name, epochs=1, out=tmp_path / "runs", **warm_cache_options
        ).results[0]
        assert row.accuracy == expected.accuracy
        assert "Resuming from step 2" in caplog.text
        assert (
            vasr.eval(photo_dataset, run=tmp_path / RUN_DIRECTORY, reasoner=name, **warm_cache_options).accuracy
            == row.accuracy
        )


def test_run_without_fingerprints_is_checked_by_its_dev_loss(
    photo_dataset, warm_cache_options, tmp_path, write_modules
):
    run, options = tmp_path / "run", {"reasoner": "gated:Gated", **warm_cache_options}
    vasr.train(photo_dataset, out=run, **options)
    weights, metadata = load_tensors(run / "weights.safetensors")
    save_tensors(run / "weights.safetensors", weights, {"temperature": metadata["temperature"]})
    (run / "behaviour.json").unlink()
    (run / "config.json").write_text(json.dumps(json.loads((run / "config.json").read_text()) | {"format": 2}))
    assert vasr.eval(photo_dataset, run=run, **options).notes == []
    write_modules(**SCORING_EDITS["helper"])
    with pytest.raises(vasr.UserError, match="has changed"):
        vasr.eval(photo_dataset, run=run, **options)
    with pytest.raises(vasr.UserError, match="has changed"):
        vasr.train(photo_dataset, out=run, **options)


@pytest.mark.parametrize("name", [name for name in reasoners.REGISTRY if name not in reasoners.OPT_IN_REASONERS])
def test_built_in_reasoners_accept_the_probe(name):
    cell = reasoners.find_reasoner_class(name).reads[0]
    task = (
        make_placeholder_task(2, 2, 4, cell) if cell in ("vectors", "patches") else make_placeholder_task(3, 3, 8, cell)
    )
    random_state = torch.get_rng_state()
    fingerprint = make_training_probe(name, task, {}).fingerprint
    assert fingerprint
    assert make_training_probe(name, task, {}).matches(json.loads(json.dumps(fingerprint)))
    assert torch.equal(random_state, torch.get_rng_state())

"""Rule omission: its splits and its study."""

import re
import shutil

import numpy as np
import pytest
import torch

import reasoners
import vasr
from tests.conftest import get_shared_path
from vasr.core.config import DataConfig
from vasr.core.metrics import compute_correctness
from vasr.data import open_dataset
from vasr.data.raven.kinds import GenerateConfig
from vasr.data.raven.layouts import CONFIGURATIONS

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def two_rules_omitted(tmp_path_factory):
    out = tmp_path_factory.mktemp("omission") / "data"
    vasr.generate("i-raven", omit=["progression", "ARITHMETIC"], count=200, out=out)
    return out


def load_split(data, name, reads=("symbols",), **options):
    return open_dataset(data, DataConfig(**options)).load_problems(name, reads)


def count_rules(problems, *rules):
    return problems.rules[:, [name.split()[0] in rules for name in problems.rule_names]].sum(1)


@pytest.mark.parametrize("omit", [["Progression"], ["Progression", "Arithmetic"], ["Distribute_Three"]])
def test_omitted_rules_occur_only_in_different_and_only(omit):
    config = GenerateConfig("i-raven-mesh", 0, 0, [], omit)
    for configuration in CONFIGURATIONS:
        for number in range(60):
            used = [
                rule.name in omit for rules in config.generate_matrix(configuration, number).rules for rule in rules
            ]
            assert any(used) == (config.get_split(number) in ("different", "only"))
    assert all(rule.name in omit for rule in config.generate_matrix("distribute_nine", 9).rules[0])


@pytest.mark.slow
def test_omit_filters_existing_splits(tmp_path):
    vasr.generate("i-raven", count=500, configurations=["center", "o-ic"], out=tmp_path / "data")
    unfiltered = {name: load_split(tmp_path / "data", name) for name in ("train", "val", "test")}
    filtered = {
        name: load_split(tmp_path / "data", name, omit="Progression")
        for name in ("train", "val", "same", "different", "only")
    }
    for name, source in (("train", "train"), ("val", "val"), ("same", "test")):
        assert list(filtered[name].ids) == list(
            unfiltered[source].ids[count_rules(unfiltered[source], "Progression").numpy() == 0]
        )
    assert sorted([*filtered["same"].ids, *filtered["different"].ids]) == list(unfiltered["test"].ids)
    expected = (
        np.where(unfiltered["test"].tags["configuration"] == "center_single", 3, 5)
        == count_rules(unfiltered["test"], "Progression").numpy()
    )
    assert list(filtered["only"].ids) == list(unfiltered["test"].ids[expected])

    vasr.train(tmp_path / "data", reasoner="induction", omit=["Progression"], max_steps=1, out=tmp_path / "run")
    assert vasr.eval(tmp_path / "data", run=tmp_path / "run", split="same").n == len(filtered["same"])


@pytest.mark.slow
def test_omitted_rule_in_train_is_rejected(tmp_path):
    vasr.generate("i-raven", omit="Progression", count=20, out=tmp_path / "data", format="raven")
    directory, options = (
        tmp_path / "data/center_single",
        {"reasoner": "induction", "out": tmp_path / "run", "max_steps": 1},
    )
    with pytest.raises(vasr.UserError, match=r"to be omitted \(Progression, Arithmetic\)"):
        vasr.train(tmp_path / "data", omit="Arithmetic", **options)
    shutil.copy(directory / "RAVEN_9_only.npz", directory / "RAVEN_0_train.npz")
    with pytest.raises(vasr.UserError, match=r"RAVEN_0_train\.npz in the train split"):
        vasr.train(tmp_path / "data", **options)
    with pytest.raises(vasr.UserError, match=r"--omit must be among .* got 'Constant'"):
        vasr.generate("i-raven", omit="Constant", out=tmp_path / "other")


def test_symbols_from_published_xml(tmp_path):
    data = shutil.copytree(
        get_shared_path("i-raven") / "center_single", tmp_path / "center_single", copy_function=shutil.copyfile
    )
    data.chmod(0o755)
    problems = load_split(data, "train")
    first = re.search(r'Type="(\d)" Size="(\d)" Color="(\d)" Angle="(\d)"', (data / "RAVEN_0_train.xml").read_text())
    assert problems.get_batch(torch.tensor([0]), CPU).context[0, 0, 0].tolist() == [
        1,
        *map(int, first.groups()),
        0,
        0,
        1,
    ]
    (data / "RAVEN_0_train.xml").write_text("<Data>")
    with pytest.raises(vasr.UserError, match=r"RAVEN_0_train\.npz has no XML file"):
        load_split(data, "train")
    assert len(load_split(data, "train", ("pixels",))) == len(problems)


@pytest.mark.slow
def test_induction_generalises_to_omitted_rules(two_rules_omitted, tmp_path):
    vasr.train(two_rules_omitted, reasoner="induction", epochs=12, out=tmp_path / "run")
    problems = load_split(two_rules_omitted, "different")
    batch = problems.get_batch(torch.arange(len(problems)), CPU)
    untrained = compute_correctness(reasoners.build_reasoner("induction", problems.task)(*batch[:2]), problems).mean()
    assert vasr.eval(two_rules_omitted, run=tmp_path / "run", split="different").accuracy > max(untrained, 0.85)

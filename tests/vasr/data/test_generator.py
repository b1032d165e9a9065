import os
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import vasr
from embeddings.runtime.hashing import compute_fingerprint
from tests.conftest import get_shared_path, spawn_command
from tests.vasr.data.raven_oracle import matches_rules
from vasr.core.config import DataConfig
from vasr.data import open_dataset
from vasr.data.panels.store import Store
from vasr.data.raven.drawing import draw_panel
from vasr.data.raven.kinds import KINDS, GenerateConfig
from vasr.data.raven.layouts import CONFIGURATIONS
from vasr.data.raven.published import read_xml


def find_valid_candidates(xml):
    """Return the indices of the candidates that the oracle accepts, using only the XML file."""
    configuration, panels = read_xml(xml)
    tree = ElementTree.parse(xml)
    rules = [[(rule.get("name"), rule.get("attr")) for rule in group] for group in tree.iter("Rule_Group")]
    uniform = [layout.get("Uniformity") == "3" for layout in next(tree.iter("Panel")).iter("Layout")]
    return [k for k in range(8) if matches_rules(configuration, rules, uniform, [*panels[:8], panels[8 + k]])]


@pytest.mark.parametrize("name", ["i-raven", "i-raven-mesh"])
@pytest.mark.parametrize("configuration", CONFIGURATIONS)
def test_published_symbols_render_as_published_images(name, configuration):
    is_close = []
    for xml in sorted((get_shared_path(name) / configuration).glob("*.xml")):
        layout, panels = read_xml(xml)
        published = np.load(xml.with_suffix(".npz"))
        is_close.append(
            np.abs(np.stack([draw_panel(layout, p) for p in panels]).astype(int) - published["image"]) <= 32
        )
        assert published["target"] in find_valid_candidates(xml)  # validates the oracle
    assert np.mean(is_close) > 0.9999


@pytest.mark.parametrize("kind", KINDS)
def test_only_the_answer_satisfies_the_rules(kind):
    config = GenerateConfig(kind, 7, 0, [])
    for configuration in CONFIGURATIONS:
        for number in range(400 if kind.startswith("i-") else 60):
            matrix = config.generate_matrix(configuration, number)
            rules = [[rule[:2] for rule in group] for group in matrix.rules]
            correct = [
                k
                for k in range(8)
                if matches_rules(
                    matrix.configuration, rules, matrix.uniform, [*matrix.panels[:8], matrix.panels[8 + k]]
                )
            ]
            assert correct == [matrix.answer], (configuration, number)
            assert len({tuple(entity[:4] for entity in panel) for panel in matrix.panels[8:]}) == 8


def test_candidate_values_are_equally_frequent():
    for number in range(300):
        matrix = GenerateConfig("i-raven", 0, 0, []).generate_matrix("left_center_single_right_center_single", number)
        for entity, level in np.ndindex(2, 4):
            assert len(set(Counter(panel[entity][1 + level] for panel in matrix.panels[8:]).values())) == 1


def test_answer_and_distractor_levels_are_symmetric():
    pairs = Counter()
    config = GenerateConfig("i-raven", 0, 0, [])
    for number in range(12_000):
        matrix = config.generate_matrix("center_single", number)
        for level in (1, 2):
            correct = matrix.panels[8 + matrix.answer][0][level]
            pairs[level, correct, *({panel[0][level] for panel in matrix.panels[8:]} - {correct})] += 1
    assert all(abs(n - pairs[k, u, v]) < 4 * (n + pairs[k, u, v]) ** 0.5 for (k, v, u), n in list(pairs.items()))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind.startswith("a-")])
def test_regime_holds_out_rules(kind):
    config = GenerateConfig(kind, 0, 0, [])
    for attribute, rule in KINDS[kind].items():
        index = ("Number/Position", "Type", "Size", "Color").index(attribute)
        rules_by_split = [
            {
                config.generate_matrix("distribute_nine", n).rules[0][index].name
                for n in range(200)
                if (n % 10 >= 8) == test
            }
            for test in (False, True)
        ]
        assert rules_by_split[0] == {rule}
        assert len(rules_by_split[1]) >= 2
        assert rule not in rules_by_split[1]


def test_seed_reproduces_earlier_releases():
    config = GenerateConfig("i-raven-mesh", 0, 0, [])
    matrices = [config.generate_matrix(name, number) for name in CONFIGURATIONS for number in range(20)]
    assert (
        compute_fingerprint([(matrix.panels, matrix.answer) for matrix in matrices])
        == "2fc8a54a96737594bae5b8cfcbb4489e"
    )


def compute_fingerprints(data):
    dataset = open_dataset(data, DataConfig())
    return {split: dataset.load_problems(split).fingerprint for split in ("train", "val", "test")}


@pytest.mark.slow
def test_output_is_independent_of_core_count_and_format(tmp_path):
    result = vasr.generate("i-raven-mesh", count=10, out=tmp_path / "store", preview=tmp_path / "look.png")
    assert result.to_frame()["problems"].tolist() == [70]
    assert Image.open(tmp_path / "look.png").width > 1000
    expected = compute_fingerprints(tmp_path / "store")
    if hasattr(os, "sched_setaffinity"):
        single_core = {min(os.sched_getaffinity(0))}
        spawn_command(
            "generate",
            "i-raven-mesh",
            "--count",
            10,
            "--out",
            tmp_path / "one",
            preexec_fn=lambda: os.sched_setaffinity(0, single_core),
        )
        assert compute_fingerprints(tmp_path / "one") == expected
    vasr.generate("i-raven-mesh", count=10, out=tmp_path / "files", format="raven")
    assert compute_fingerprints(tmp_path / "files") == expected
    vasr.generate("i-raven-mesh", count=10, out=tmp_path / "other", seed=1)
    assert not set(compute_fingerprints(tmp_path / "other").values()) & set(expected.values())

    store = Store(tmp_path / "store")
    for xml in (tmp_path / "files").glob("*/*.xml"):
        assert find_valid_candidates(xml) == [np.load(xml.with_suffix(".npz"))["target"]]
        entities = [[i, *entity] for i, panel in enumerate(read_xml(xml)[1]) for entity in panel]
        assert store.read_symbols(f"{xml.parent.name}/{xml.stem}")[1].tolist() == entities


@pytest.mark.parametrize("kind", ["i-raven", "i-raven-mesh"])
def test_raven_format_has_the_published_arrays(tmp_path, kind):
    data = get_shared_path(kind)
    vasr.generate(kind, count=1, out=tmp_path / "out", format="raven")
    for configuration in CONFIGURATIONS:
        generated, original = (np.load(root / configuration / "RAVEN_0_train.npz") for root in (tmp_path / "out", data))
        assert set(original.files) - set(generated.files) == {"meta_answer_mods"}
        assert all(
            (generated[key].shape, generated[key].dtype) == (original[key].shape, original[key].dtype)
            for key in generated.files
        )
        assert all(np.array_equal(generated[key], original[key]) for key in ("structure", "meta_structure"))
        assert np.array_equal(generated["meta_matrix"].any(1), original["meta_matrix"].any(1))


@pytest.mark.parametrize("format", ["store", "raven"])
def test_output_directory_with_other_config_is_rejected(tmp_path, format):
    options = {"count": 3, "configurations": ["center"], "out": tmp_path / "out", "format": format}
    vasr.generate("i-raven", **options)
    assert vasr.generate("i-raven", **options).problems_per_second == 0
    with pytest.raises(vasr.UserError, match="holds other"):
        vasr.generate("i-raven", seed=1, **options)
    with pytest.raises(vasr.UserError, match="a-color-d3"):
        vasr.generate("a-colour", **options)

import json
import re

import pandas as pd
import pytest

import vasr
from scripts.synthetic import write_random_backbone
from tests.conftest import format_flags


def test_several_data_sets_and_backbones_in_three_formats(
    run_cli, photo_dataset, dataset_copy, warm_cache_options, tmp_path
):
    for split in ("train", "dev"):
        next(dataset_copy.glob(f"{split}*.csv")).unlink()
    test_only = dataset_copy.rename(tmp_path / "=only_test")
    other = write_random_backbone(tmp_path / "other", embed_dim=48)
    tables = [tmp_path / f"table.{suffix}" for suffix in ("csv", "md", "tex")]
    command = [
        "compare",
        photo_dataset,
        test_only,
        *format_flags(warm_cache_options),
        "--backbone",
        other,
        "--reasoners",
        "relation",
        "arithmetic",
    ]
    command += ["--max-steps", 2, "--option", "rank=16", "--out", tmp_path / "runs"]
    command += [part for table in tables for part in ("--table", table)]
    status, out, error = run_cli(*command)
    assert status == 0, error
    assert "problems of =only_test" in out
    rows = json.loads(run_cli(*command, "--json")[1])["results"]

    def find_rows(reasoner, data, backbone):
        return [
            row for row in rows if (row["reasoner"], row["data"], row["backbone"]) == (reasoner, data, str(backbone))
        ]

    assert not find_rows("relation", "=only_test", other)
    (relation,) = find_rows("relation", photo_dataset.name, other)
    run = tmp_path / "runs" / photo_dataset.name / "other/relation-rank-16-0"
    assert json.loads((run / "config.json").read_text())["options"] == relation["option"] == {"rank": 16}
    assert relation["accuracy"] == vasr.eval(photo_dataset, run=run).accuracy
    (arithmetic,) = find_rows("arithmetic", "=only_test", other)
    assert arithmetic["accuracy"] == vasr.eval(test_only, reasoner="arithmetic", backbone=other).accuracy
    for data in (photo_dataset.name, "=only_test"):
        dataset_rows = [row for row in rows if row["data"] == data]
        (best,) = (row for row in dataset_rows if row["gap_ci95"] is None)
        assert best["accuracy"] == max(row["accuracy"] for row in dataset_rows)
        assert [row["gap"] for row in dataset_rows] == pytest.approx(
            [row["accuracy"] - best["accuracy"] for row in dataset_rows]
        )

    frame = pd.read_csv(tables[0])
    assert frame.accuracy.tolist() == pytest.approx([row["accuracy"] for row in rows])
    assert set(frame.data) == {photo_dataset.name, "'=only_test"}
    for table in tables[1:]:
        text = table.read_text()
        assert r"=only\_test" in text
        accuracy, low = (f"{100 * value:.1f}" for value in (relation["accuracy"], relation["ci95"][0]))
        assert re.search(rf"{accuracy}[*}}]* \({low}, ", text)
        assert str(tmp_path) not in text


def test_finished_runs_are_grouped_by_seed(photo_dataset, warm_cache_options, tmp_path):
    trained = vasr.compare(
        photo_dataset, reasoners=["concat"], seeds=2, max_steps=3, out=tmp_path, **warm_cache_options
    ).results[0]
    result = vasr.compare(
        photo_dataset, runs=sorted(tmp_path.glob("concat-*")), max_steps=1, cache=warm_cache_options["cache"]
    )
    (row,) = (row for row in result.results if not row.control)
    assert (row.accuracies, row.ci95, len(row.runs)) == (trained.accuracies, trained.ci95, 2)
    assert result.backbone == str(warm_cache_options["backbone"])


def test_run_with_another_start_or_step_limit_has_separate_row(photo_dataset, warm_cache_options, tmp_path):
    options = {"reasoner": "concat", "max_steps": 2, **warm_cache_options}
    vasr.train(photo_dataset, out=tmp_path / "runs/first", **options)
    vasr.train(photo_dataset, init=tmp_path / "runs/first", out=tmp_path / "runs/second", **options)
    vasr.train(photo_dataset, out=tmp_path / "runs/third", **options | {"max_steps": 1})
    result = vasr.compare(photo_dataset, runs=tmp_path / "runs", max_steps=1, cache=warm_cache_options["cache"])
    assert [len(row.runs) for row in result.results if not row.control] == [1, 1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"option": {"rnak": 3}}, "has the option 'rnak'"),
        ({"option": {"concat.rank": 3}}, "has the option 'concat.rank'"),
        ({"option": {"relation.rank": "high"}}, "takes a value like 128"),
        ({"sweep": {"rnak": [3]}}, "has the option 'rnak' of --sweep"),
        ({"sweep": {"relation.rank": [8, "high"]}}, "takes a value like 128"),
        ({"sweep": {"batch-size": ["8", "0.5"]}}, "batch_size takes values of type int, got 0.5"),
        ({"sweep": {"learning_rate": [0.1, 0]}}, "--learning-rate must be above 0"),
        ({"sweep": {"epochs": [1, 2]}, "epochs": 3}, "also has a fixed value"),
        ({"sweep": {"epochs": [1, 2]}, "reasoners": "arithmetic"}, "applies to none"),
        ({"names": {"relatoin": "Ours"}}, "matches no row"),
        ({"table": "table.xlsx"}, "End its name with"),
        ({"table": "notes.md"}, "not this command's own output"),
    ],
)
def test_invalid_options_are_rejected_before_embedding(
    photo_dataset, tiny_backbone, tmp_path, monkeypatch, options, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.md").write_text("mine")
    with pytest.raises(vasr.UserError, match=message):
        vasr.compare(photo_dataset, backbone=tiny_backbone, **options)
    assert not vasr.cache().spaces

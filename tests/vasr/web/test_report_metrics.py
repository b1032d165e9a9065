"""The report's accuracies, gaps and curves in a real browser, checked against `vasr eval`."""

import json
import re
import shutil

import pandas as pd
import pytest

import vasr
from tests.vasr.web.browser_helpers import has_horizontal_scroll, is_uncovered
from tests.vasr.web.report_helpers import (
    CONTROL,
    MARKUP,
    PAGE_SIZE,
    approx_percent,
    export_csv,
    get_link,
    get_select,
    list_card_ids,
    parse_numbers,
    read_rows,
)
from vasr.core.config import DataConfig
from vasr.core.intervals import compute_difference_interval
from vasr.data import open_dataset


@pytest.fixture(scope="module")
def seven_run_url(report_case, warm_cache_options, tmp_path_factory):
    """A report of copies of one run. In the last three, the losses have a spike, diverge, or are not finite."""
    directory = tmp_path_factory.mktemp("seven")
    losses = [[1.4, 1.0, 0.6]] * 4 + [[1.4, 900, 0.6], [1e4, 1e12, 1e30], [1.4, float("inf"), float("nan")]]
    for index, values in enumerate(losses):
        run = shutil.copytree(report_case.runs / "concat", directory / "runs" / f"concat-with-seed-{index}")
        training = json.loads((run / "metrics.json").read_text())
        for entry, loss in zip(training["history"], values, strict=True):
            entry["dev_loss"] = entry["train_loss"] = loss
        (run / "metrics.json").write_text(json.dumps(training))
    report_path = directory / "report.html"
    vasr.report(directory / "runs", data=report_case.data, limit=2, out=report_path, cache=warm_cache_options["cache"])
    return report_path.as_uri()


def test_seven_runs_show_gap_first_and_keep_row_names(page, seven_run_url):
    page.goto(seven_run_url)
    assert is_uncovered(page.locator("#gap .headline"))
    assert is_uncovered(page.locator("#gap li").last)

    get_link(page, "By relation").click()
    row = page.locator("#breakdown tbody tr").first
    assert is_uncovered(row.locator("td").last)
    page.set_viewport_size({"width": 720, "height": 800})
    assert page.locator(".scroll-x").evaluate("table => (table.scrollLeft = 1e4, table.scrollLeft)") > 200
    assert is_uncovered(row.locator("td").last)
    assert is_uncovered(row.locator("th"))


def test_diverged_runs_do_not_flatten_other_curves(page, seven_run_url):
    page.goto(f"{seven_run_url}#view=curves")
    for title in ("Dev loss", "Training loss"):
        chart = page.get_by_role("img", name=title)
        healthy_curve = chart.locator(".curve", has_text="concat-with-seed-0")
        assert healthy_curve.bounding_box()["height"] > 0.5 * chart.bounding_box()["height"]
        assert chart.locator(".off-scale").count() == 1 + 3 + 2
    get_select(page, "curve").select_option("concat-with-seed-6")
    assert [row[-1] for row in read_rows(page.locator("#epochs"))] == ["1.400", "not finite", "not finite"]


def test_training_free_run_is_described_as_not_trained(page, report_case):
    page.goto(report_case.url)
    details = dict(name.splitlines() for name, *_ in read_rows(page.locator("#accuracies")))
    assert details["arithmetic"].endswith(" · not trained")
    assert details["concat"].endswith(" · trained on data")


def test_comparison_shows_every_interval(sized_page, report_case):
    page = sized_page
    page.goto(report_case.url)
    displayed = {
        name.splitlines()[0]: parse_numbers(" ".join(cells)) for name, *cells in read_rows(page.locator("#accuracies"))
    }
    assert displayed == {
        name: approx_percent(expected.accuracy, *expected.ci95) for name, expected in report_case.evaluations.items()
    }
    first, second, last = displayed
    assert displayed[first][0] >= displayed[second][0]
    assert last == CONTROL
    assert "Accuracy is over the 79 whose answer is not hidden" in page.inner_text("#summary")

    assert page.locator("#accuracies .bar").count() == 3
    for bar in page.locator("#accuracies .bar").all():
        box = bar.bounding_box()
        assert box["width"] > 300
        assert box["x"] + box["width"] <= page.viewport_size["width"]
    assert not has_horizontal_scroll(page)


def test_gap_matches_eval_and_links_to_exclusive_errors(page, report_case, warm_cache_options):
    page.goto(report_case.url)
    problems = open_dataset(report_case.data, DataConfig(**warm_cache_options)).load_problems("test", ("vectors",))
    answered = problems.answer.numpy() >= 0
    for run, other in (("concat", CONTROL), (CONTROL, "concat"), ("concat", "arithmetic")):
        get_select(page, "run").select_option(run)
        get_select(page, "other").select_option(other)
        first, second = (report_case.predictions[name].correct.to_numpy()[answered] for name in (run, other))
        low, high = compute_difference_interval(first, second, problems.content_hashes[answered])
        assert parse_numbers(page.inner_text("#gap p")) == approx_percent(first.mean() - second.mean(), low, high)
        assert ("includes zero" in page.inner_text("#gap")) == (low <= 0 <= high)

    for wrong, right in (("concat", "arithmetic"), ("arithmetic", "concat")):
        expected = report_case.list_exclusive_errors(wrong, right)
        get_link(page, f"{len(expected)} problems that {wrong} gets wrong and {right} right").click()
        assert list_card_ids(page) == expected[:PAGE_SIZE]
        page.go_back()


def test_relations_are_sorted_and_link_to_problems(sized_page, report_case):
    page = sized_page
    page.goto(report_case.url)
    get_link(page, "By relation").click()
    columns = page.locator("#breakdown thead th").all_text_contents()[1:]
    for run, evaluation in report_case.evaluations.items():
        get_select(page, "run").select_option(run)
        scores = evaluation.breakdown["different_key"]
        table = read_rows(page.locator("#breakdown"))
        displayed = {name.splitlines()[0]: parse_numbers(cells[columns.index(run)]) for name, *cells in table}
        assert displayed == {label: approx_percent(score.accuracy, *score.ci95) for label, score in scores.items()}
        accuracies = [values[0] for values in displayed.values()]
        assert accuracies == sorted(accuracies, reverse=True)
    assert not has_horizontal_scroll(page)

    get_link(page, MARKUP).click()
    assert page.inner_text("#count") == "1 problem"
    assert list_card_ids(page) == report_case.list_ids([0])


def test_curves_match_training_history(page, report_case):
    page.goto(report_case.url)
    get_link(page, "Curves").click()
    training = json.loads((report_case.runs / "concat" / "metrics.json").read_text())
    best = training["history"][training["best_epoch"] - 1]
    values = [f"{best['dev_accuracy']:.1%}", f"{best['dev_loss']:.3f}", f"{best['train_loss']:.3f}"]
    assert read_rows(page.locator("#epochs"))[0] == ["concat", f"{training['best_epoch']} of 3", *values]
    assert page.locator("polyline").count() == page.locator("circle.best").count() == 2 * 3
    assert not has_horizontal_scroll(page)
    ticks = page.locator(".chart text")
    with_control = ticks.all_text_contents()

    get_link(page, "concat").click()
    assert page.locator("polyline").count() == 3
    assert ticks.all_text_contents() == with_control
    epochs = read_rows(page.locator("#epochs"))
    assert len(epochs) == 3
    assert epochs[training["best_epoch"] - 1] == [f"{training['best_epoch']} (best)", *values]
    assert not has_horizontal_scroll(page)

    get_select(page, "curve").select_option(CONTROL)
    assert "500" in ticks.all_text_contents()


def test_single_run_with_sampled_problems(page, report_case, warm_cache_options, tmp_path):
    vasr.report(
        report_case.runs / "arithmetic", limit=7, out=tmp_path / "report.html", cache=warm_cache_options["cache"]
    )
    page.goto((tmp_path / "report.html").as_uri())
    assert re.match("1 run on 80 problems.* a sample of 7", page.inner_text("#summary"))
    assert page.locator("#views a").all_inner_texts() == ["Comparison", "By relation", "Problems"]
    assert parse_numbers(read_rows(page.locator("#accuracies"))[0][1]) == approx_percent(
        report_case.evaluations["arithmetic"].accuracy
    )
    assert not page.is_visible("#pair")

    get_link(page, "Problems").click()
    assert get_select(page, "show").locator("option").all_text_contents() == ["all problems", "right", "wrong", "ties"]
    assert page.inner_text("#count") == "7 problems in a sample of 7 from 80"
    assert "sample" in page.inner_text("#export")
    assert not has_horizontal_scroll(page)
    name, exported = export_csv(page)
    assert name == "problems-sample.csv"
    assert list(exported["sample"]) == ["7 of 80 problems"] * 7


def test_split_with_all_answers_hidden(page, report_case, warm_cache_options, dataset_copy, tmp_path):
    pd.read_csv(dataset_copy / "test.csv").head(5).drop(columns=["D_img", "label"]).to_csv(
        dataset_copy / "test.csv", index=False
    )
    vasr.report(
        report_case.runs,
        data=dataset_copy,
        split="test",
        out=tmp_path / "report.html",
        cache=warm_cache_options["cache"],
    )
    page.goto((tmp_path / "report.html").as_uri())
    assert "answers are hidden" in page.inner_text("#summary")
    assert page.locator("#views a").all_inner_texts() == ["Curves", "Problems"]

    get_link(page, "Problems").click()
    assert get_select(page, "show").locator("option").all_text_contents() == ["all problems", "ties", "other disagrees"]
    assert page.locator(".tile.chosen").count() == 5
    assert not re.search("answer|right|wrong", page.inner_text("#list"))
    assert not has_horizontal_scroll(page)

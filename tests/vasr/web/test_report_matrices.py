"""The report of Raven matrices, in a real browser."""

import json

import pandas as pd
from playwright.sync_api import expect

import vasr
from tests.vasr.web.browser_helpers import VIEWPORT_SIZES, has_horizontal_scroll, is_uncovered, press_tab_until_focused
from tests.vasr.web.report_helpers import export_csv, read_rows
from tests.vasr.web.serve_helpers import write_matrix_files

ANSWER_SELECTORS = ".tile.right, .tile.wrong, .tile.chosen, .choices, .labels"


def test_rule_link_filters_matrices_and_cards_fit_viewport(sized_page, matrix_report_url):
    page = sized_page
    page.goto(f"{matrix_report_url}#view=relations")
    assert not has_horizontal_scroll(page)
    rule = page.locator("#breakdown tbody th").last
    label, count = rule.inner_text().splitlines()
    rule.get_by_role("link").click()
    assert page.inner_text("#count") == count
    assert page.locator("article", has_text=label).count() == page.locator("article").count() == int(count.split()[0])

    page.select_option("select[name=relation]", label="center_single")
    assert page.evaluate("Promise.all([...document.images].map(i => i.decode())).then(all => all.length)") == 2 * 16
    assert page.locator("article").first.bounding_box()["height"] < page.viewport_size["height"]
    assert not has_horizontal_scroll(page)


def test_dialog_enlarges_matrix_and_hides_answer(sized_page, matrix_report_url):
    page, dialog = sized_page, sized_page.locator("dialog")
    page.goto(f"{matrix_report_url}#view=problems")
    assert page.locator(".tile.right").count() == 4
    page.get_by_label("Hide answers").check()
    assert page.locator(ANSWER_SELECTORS).count() == 0

    panel = page.locator("article img").first
    panel.click()
    for index in (0, 15):  # a panel of the matrix, and a candidate
        assert dialog.locator("img").nth(index).bounding_box()["width"] > 1.3 * panel.bounding_box()["width"]
    assert dialog.evaluate("dialog => dialog.scrollWidth <= dialog.clientWidth")
    page.reload()
    assert dialog.locator("img").count() == 16
    assert page.locator(ANSWER_SELECTORS).count() == 0

    page.get_by_role("button", name="Show answer").click()
    assert dialog.locator(".tile.right").count() == 1
    page.mouse.click(2, 2)
    expect(dialog).to_have_count(0)
    assert page.locator(ANSWER_SELECTORS).count() == 0
    assert "problem=" not in page.url


def test_phone_separates_candidates_and_scrolls_to_the_answer(page, matrix_report_url):
    page.set_viewport_size(VIEWPORT_SIZES["phone"] | {"height": 600})
    page.goto(f"{matrix_report_url}#view=problems&answers=hidden")
    page.get_by_role("button", name="Enlarge").first.click()
    dialog = page.locator("dialog")
    for parent in (page.locator("article").first, dialog):
        matrix, candidates = (parent.locator(selector).bounding_box() for selector in (".context", ".candidates"))
        heading = parent.get_by_text("Candidates", exact=True).bounding_box()
        assert matrix["y"] + matrix["height"] < heading["y"] < candidates["y"] - 20

    page.get_by_role("button", name="Show answer").click()
    assert is_uncovered(dialog.locator(".tile.right"))
    assert is_uncovered(page.get_by_role("button", name="Hide answer"))


def test_dialog_and_answer_toggle_by_keyboard(page, matrix_report_url):
    page.goto(f"{matrix_report_url}#view=problems")
    enlarge_button = page.get_by_role("button", name="Enlarge").nth(1)
    press_tab_until_focused(page, enlarge_button)
    page.keyboard.press("Enter")
    assert page.inner_text("dialog h2") == page.locator("article h2").nth(1).inner_text()
    page.keyboard.press("Shift+Tab")
    for mark_count in (0, 1):
        page.keyboard.press("Space")
        assert page.locator("dialog .tile.right").count() == mark_count

    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_have_count(0)
    assert enlarge_button.evaluate("button => button === document.activeElement")
    press_tab_until_focused(page, page.get_by_label("Hide answers"))
    page.keyboard.press("Space")
    assert page.locator(ANSWER_SELECTORS).count() == 0


def test_answer_tables_on_matrices_from_image_files(page, tmp_path):
    panels, candidates, _, _ = write_matrix_files(tmp_path)
    contexts = [[path.name for path in paths] for paths in (panels, panels[::-1])]
    names = [path.name for path in candidates]
    table = {"context": list(map(json.dumps, contexts)), "candidates": json.dumps(names), "answer": names[2]}
    pd.DataFrame(table).to_csv(tmp_path / "test.csv", index=False)
    vasr.eval(tmp_path / "test.csv", predictions=tmp_path / "predictions.csv")
    ids = pd.read_csv(tmp_path / "predictions.csv").id
    pd.DataFrame({"id": ids, "choice": ["C", None]}).to_csv(tmp_path / "model.csv", index=False)
    raters = {"id": ids, "rater_1": "C", "rater_2": "C", "rater_3": ["A", "C"]}
    pd.DataFrame(raters).to_csv(tmp_path / "people.csv", index=False)
    answer_paths = [tmp_path / "model.csv", tmp_path / "people.csv"]
    vasr.report(answer_paths, data=tmp_path / "test.csv", out=tmp_path / "report.html")

    page.goto((tmp_path / "report.html").as_uri())
    assert [row[:2] for row in read_rows(page.locator("#accuracies"))] == [
        ["people\na table of answers", "83.3%"],
        ["model\na table of answers", "50.0%"],
    ]
    assert page.locator("#views a").all_inner_texts() == ["Comparison", "Problems"]
    page.get_by_role("link", name="Problems", exact=True).click()
    choices = [row[1:] for row in read_rows(page.locator("#list"))]
    assert choices == [["#2, 67% right", "–"], ["#2 ✓ right", "–"], ["#2 ✓ right", "–"], ["no answer", "–"]]
    _, exported = export_csv(page)
    assert list(map(json.loads, exported.context)) == contexts
    assert list(exported.model.fillna("")) == [names[2], ""]


def test_runs_with_other_omitted_rules_are_joined_by_problem(page, tmp_path):
    vasr.generate("i-raven", count=300, configurations=["center"], out=tmp_path / "matrices")
    predictions = []
    for rule in ("Progression", "Arithmetic"):
        vasr.train(tmp_path / "matrices", reasoner="induction", omit=rule, max_steps=1, out=tmp_path / "runs" / rule)
        vasr.eval(tmp_path / "matrices", run=tmp_path / "runs" / rule, split="same", predictions=tmp_path / "p.csv")
        predictions.append(pd.read_csv(tmp_path / "p.csv", index_col="id").prediction.rename(rule))
    vasr.report(tmp_path / "runs", split="same", out=tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    assert "matrices without Arithmetic" in page.inner_text("#comparison")

    page.get_by_role("link", name="Problems", exact=True).click()
    with page.expect_download() as download:
        page.click("#export")
    expected = pd.concat(predictions, axis=1, join="inner")
    pd.testing.assert_frame_equal(pd.read_csv(download.value.path(), index_col="id")[expected.columns], expected)
    assert len(expected) < min(map(len, predictions))

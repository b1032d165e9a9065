"""The report's list of problems and its export, in a real browser."""

import io
import re

import pytest
from PIL import Image

from tests.vasr.web.browser_helpers import has_horizontal_scroll, is_uncovered
from tests.vasr.web.report_helpers import (
    CONTROL,
    FORMULA,
    HIDDEN_ROW,
    MARKUP,
    PAGE_SIZE,
    TIED_ROW,
    export_csv,
    get_select,
    list_card_ids,
    read_rows,
)


def test_filters_match_predictions(page, report_case):
    page.goto(f"{report_case.url}#view=problems&run=arithmetic&other=concat")
    arithmetic, concat = report_case.predictions["arithmetic"], report_case.predictions["concat"]
    tied = arithmetic.index == TIED_ROW  # concat, which knows a candidate's index, has no tie there
    expected = {
        "right": report_case.list_ids(arithmetic.correct == 1),
        "wrong": report_case.list_ids(arithmetic.correct < 1),
        "tie": report_case.list_ids(tied),
        "only-wrong": report_case.list_exclusive_errors("arithmetic", "concat"),
        "only-right": report_case.list_exclusive_errors("concat", "arithmetic"),
        "disagree": report_case.list_ids((arithmetic.prediction != concat.prediction) | tied),
    }
    for show, ids in expected.items():
        get_select(page, "show").select_option(show)
        assert page.inner_text("#count").split()[0] == str(len(ids))
        assert list_card_ids(page) == ids[:PAGE_SIZE]


def test_card_shows_every_run_with_ties_and_hidden_answers(page, report_case):
    page.goto(f"{report_case.url}#view=problems&run=arithmetic")
    cards = page.locator("article")
    displayed = {name: cells for name, *cells in read_rows(cards.first)}
    assert displayed.keys() == report_case.predictions.keys()
    for name, (choice, confidence) in displayed.items():
        expected = report_case.predictions[name].iloc[0]
        assert choice == f"#{expected.prediction_index} {'✓ right' if expected.correct else '✗ wrong'}"
        assert int(confidence.rstrip("%")) == pytest.approx(100 * expected.confidence, abs=0.6)
    assert "calibrated on the dev split" in page.inner_text("#confidence")

    assert ["arithmetic", "tie of all", "25%"] in read_rows(cards.nth(TIED_ROW))
    captions = cards.nth(TIED_ROW).locator(".candidates figcaption").all_inner_texts()
    assert captions == ["#0 tied", "#1 tied", "#2 tied", "#3 answer"]
    assert not re.search("answer|right|wrong", cards.nth(HIDDEN_ROW).inner_text())
    assert page.evaluate("Promise.all([...document.images].map(i => i.decode())).then(all => all.length)") == 30 * 7
    assert not has_horizontal_scroll(page)


def test_paging_and_filtering_scroll_to_list_top(sized_page, report_case):
    page = sized_page

    def is_first_card_in_viewport():
        return 0 < page.locator("article").first.bounding_box()["y"] < page.viewport_size["height"]

    page.goto(f"{report_case.url}#view=problems&run=concat")
    page.get_by_role("button", name="Next").click()
    assert list_card_ids(page) == report_case.list_ids(range(PAGE_SIZE, 2 * PAGE_SIZE))
    assert is_first_card_in_viewport()

    page.locator("article").nth(10).scroll_into_view_if_needed()
    assert not is_first_card_in_viewport()
    get_select(page, "show").select_option("wrong")
    assert list_card_ids(page) == report_case.list_ids(report_case.predictions["concat"].correct < 1)[:PAGE_SIZE]
    assert is_first_card_in_viewport()


def test_enlarged_problem_is_larger_and_readable_at_every_width(page, report_case):
    page.goto(f"{report_case.url}#view=problems&problem={report_case.list_ids([3])[0]}")
    dialog = page.locator("dialog")
    for width in (340, 390, 600, 700, 701, 850, 1000, 1201):
        page.set_viewport_size({"width": width, "height": 800})
        for index in (0, 6):  # A, and the last candidate
            tile_width = page.locator("article img").nth(index).bounding_box()["width"]
            assert dialog.locator("img").nth(index).bounding_box()["width"] > 1.3 * tile_width, width
        line_counts = page.locator(".choices .run-name").evaluate_all("all => all.map(n => n.getClientRects().length)")
        assert max(line_counts) <= 2, width
        assert dialog.evaluate("dialog => dialog.scrollWidth <= dialog.clientWidth"), width
        if width > 700:
            assert is_uncovered(dialog.locator(".candidates figcaption").last), width


def test_hidden_answer_shows_neither_behind_dialog_nor_in_tooltips(page, report_case):
    page.set_viewport_size({"width": 1280, "height": 1400})
    page.goto(f"{report_case.url}#view=problems")
    page.get_by_role("button", name="Enlarge").first.click()
    page.get_by_role("button", name="Hide answer").click()
    assert ".jpg" not in page.locator("dialog").inner_html()
    above_dialog = {"x": 0, "y": 0, "width": 1200, "height": page.locator("dialog").bounding_box()["y"] - 2}
    assert len(Image.open(io.BytesIO(page.screenshot(clip=above_dialog))).getcolors(1 << 24)) == 1

    page.get_by_role("button", name="Close").click()
    page.get_by_label("Hide answers").check()
    assert ".jpg" not in page.locator("#list").inner_html()


def test_user_text_is_escaped_in_page_and_export(page, report_case):
    page.goto(f"{report_case.url}#view=problems")
    assert page.locator("article img").first.get_attribute("title") == FORMULA
    assert page.locator(".labels").first.inner_text() == MARKUP
    assert page.title() == "data, test"

    name, exported = export_csv(page)
    assert name == "problems.csv"
    assert "sample" not in exported
    assert (exported.A_img[0], exported.relation[0]) == (f"'{FORMULA}", MARKUP)
    assert list(exported[f"'{CONTROL}"]) == list(report_case.predictions[CONTROL].prediction)
    assert exported.answer.equals(report_case.predictions[CONTROL].answer)

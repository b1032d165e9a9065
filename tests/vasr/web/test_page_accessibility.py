"""axe-core on every view of both pages. The views alternate between the light and the dark colour scheme."""

from itertools import cycle

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.vasr.web.browser_helpers import VIEWPORT_SIZES
from tests.vasr.web.serve_helpers import choose_files, open_page, write_matrix_files

# Later items of these lists repeat the first ones' markup, and checking them takes most of the time.
REPEATED_ITEMS = [f"{item}:nth-child(n + 4)" for item in ("#images > *", "#list > *", ".answer", ".change")]


@pytest.fixture
def check_view(page):
    """Return a function that fails on any violation in the current view, serious or not."""
    axe, settings = Axe(), cycle([("light", "desktop"), ("dark", "phone")])

    def check():
        colour_scheme, size = next(settings)
        page.emulate_media(color_scheme=colour_scheme)
        page.set_viewport_size(VIEWPORT_SIZES[size])
        results = axe.run(page, context={"exclude": REPEATED_ITEMS})
        assert results.violations_count == 0, results.generate_report()

    return check


def test_serve_has_no_violations(page, serve_case, check_view, tmp_path):
    _, _, grid, strip = write_matrix_files(tmp_path)
    open_page(page, serve_case.get_question_url(8, 19, 30, reasoner="gone", other="arithmetic"))
    expect(page.locator(".answer")).to_have_count(20)
    check_view()
    page.get_by_role("link", name="Change in words").click()
    page.get_by_label("The change in words").fill("red")
    page.keyboard.press("Enter")
    expect(page.locator(".answer")).to_have_count(10)
    check_view()
    page.locator(".answer img").first.click()
    expect(page.get_by_role("dialog")).to_be_visible()
    check_view()
    page.go_back()
    page.get_by_role("link", name="Matrix").click()
    choose_files(page, "#matrix-panels", grid)
    choose_files(page, "#matrix-candidates", strip)
    expect(page.locator("#rules")).to_be_visible()
    check_view()
    page.context.clear_cookies()
    page.reload()
    check_view()


def test_report_has_no_violations(page, report_case, check_view):
    problem_id = report_case.list_ids([3])[0]
    for fragment in ("run=gone", "view=relations", "view=problems", "view=curves", f"problem={problem_id}"):
        page.goto(f"{report_case.url}#{fragment}")
        check_view()

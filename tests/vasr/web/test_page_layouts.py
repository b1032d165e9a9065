"""The main flow of both pages, in Chromium and Firefox, at phone, tablet and desktop widths."""

import json

import pytest

from tests.vasr.web.browser_helpers import IS_UNCOVERED_SCRIPT, TIMEOUT_MS, VIEWPORT_SIZES, has_horizontal_scroll
from tests.vasr.web.serve_helpers import choose_files, write_matrix_files


@pytest.fixture(params=["page", "firefox_page"], ids=["chromium", "firefox"])
def any_page(request):
    return request.getfixturevalue(request.param)


def wait_until(page, condition):
    """Wait for a JavaScript expression to be true. In it, `$` and `$$` select one element and all elements."""
    script = f"""(async () => {{
        const [$, $$] = [document.querySelector.bind(document), document.querySelectorAll.bind(document)];
        const [isUncovered, deadline] = [{IS_UNCOVERED_SCRIPT}, Date.now() + {TIMEOUT_MS}];
        while (!({condition}) && Date.now() < deadline) await new Promise((resolve) => setTimeout(resolve, 20));
        return Boolean({condition});
    }})()"""
    assert page.evaluate(script), f"{condition} is false at a width of {page.evaluate('innerWidth')}"


def test_serve_flow_at_every_width(any_page, serve_case, tmp_path):
    page, indices = any_page, (7, 18, 55)
    _, _, grid, strip = write_matrix_files(tmp_path)
    best = serve_case.solver.solve(*serve_case.get_paths(*indices)).ranking[0].image
    page.goto(serve_case.url)
    wait_until(page, "$('.change')")
    for size in VIEWPORT_SIZES.values():
        page.set_viewport_size(size)
        page.click("#clear")
        wait_until(page, "!$('.answer')")
        for index in indices:
            page.click(f"#images > :nth-child({index + 1}) button")
        wait_until(page, f"$('.answer img')?.alt === {json.dumps(best.removeprefix(f'{serve_case.directory}/'))}")
        for selector in ("#term-a .frame", "#best .frame", "#search-text"):
            wait_until(page, f"isUncovered($('{selector}'))")

        page.click(".answer .frame")
        wait_until(page, "$('dialog img')?.height > 2 * $('.answer img').height")
        page.click("dialog button")
        wait_until(page, "!$('dialog')")
        page.click("#compare")
        wait_until(page, "$$('.answer').length === 20")
        assert not has_horizontal_scroll(page), size
        page.click("#compare")

    page.click("a[data-view=matrix]")  # at the phone's size
    choose_files(page, "#matrix-candidates", [strip])
    choose_files(page, "#matrix-panels", [grid])
    wait_until(
        page, "$('#matrix-ranking .right')?.innerText.includes('#2') && isUncovered($('#matrix-ranking .right'))"
    )
    for size in VIEWPORT_SIZES.values():
        page.set_viewport_size(size)
        assert not has_horizontal_scroll(page), size


def test_report_flow_at_every_width(any_page, report_case):
    page = any_page
    page.goto(report_case.url)
    for size in VIEWPORT_SIZES.values():
        page.set_viewport_size(size)
        for number, selector in enumerate(("#gap .bar", "#breakdown .bar", ".chart", "article img"), 1):
            page.click(f"#views a:nth-child({number})")
            wait_until(page, f"$('{selector}')?.checkVisibility()")
            assert not has_horizontal_scroll(page), (size, selector)

        page.click("article button")
        wait_until(page, "$('dialog img')?.width > 1.3 * $('article img').width")
        page.click("dialog button[autofocus]")
        wait_until(page, "!$('dialog')")

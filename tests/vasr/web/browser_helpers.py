"""Viewport sizes, and checks that apply to both pages."""

import pytest

VIEWPORT_SIZES = {
    "desktop": {"width": 1280, "height": 800},
    "tablet": {"width": 820, "height": 1100},
    "phone": {"width": 390, "height": 844},
}
TIMEOUT_MS = 20_000
IS_UNCOVERED_SCRIPT = """element => {
    const box = element.getBoundingClientRect();
    return element.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
}"""


def has_horizontal_scroll(page):
    return page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")


def is_uncovered(locator):
    """Return whether the element's centre is in the viewport, with no other element on top of it."""
    return locator.evaluate(IS_UNCOVERED_SCRIPT)


def press_tab_until_focused(page, target, max_presses=200):
    """Press Tab until the element of the locator `target` has the focus."""
    element = target.element_handle()
    for _ in range(max_presses):
        if element.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab does not reach {target}")

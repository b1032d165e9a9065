"""The report's URL state and keyboard navigation, in a real browser."""

import pandas as pd
from playwright.sync_api import expect

from tests.vasr.web.browser_helpers import press_tab_until_focused
from tests.vasr.web.report_helpers import (
    CONTROL,
    MARKUP,
    PAGE_SIZE,
    get_link,
    get_select,
    list_card_ids,
)


def test_url_restores_state_on_reload_and_back(page, report_case):
    def read_view():
        menus = page.locator("select:visible").evaluate_all("menus => menus.map(menu => menu.value)")
        return menus, list_card_ids(page), page.locator("dialog h2").all_inner_texts()

    page.goto(f"{report_case.url}#view=problems&run=concat")
    views = [read_view()]
    for name, value in (("show", "wrong"), ("run", CONTROL), ("relation", "different_key:look")):
        get_select(page, name).select_option(value)
        views.append(read_view())
        assert views[-1][1] != views[-2][1]
    page.get_by_role("button", name="Enlarge").first.click()
    enlarged = read_view()
    assert enlarged[2] == [f"Row {list_card_ids(page)[0]}"]

    page.reload()
    assert read_view() == enlarged
    for earlier in reversed(views):
        page.go_back()
        assert read_view() == earlier
    page.go_forward()
    assert read_view() == views[1]


def test_invalid_url_state_gets_a_notice_and_the_defaults(page, report_case):
    page.goto(f"{report_case.url}#view=v&run=r&other=o&curve=c&show=constructor&relation=%&page=99&problem=<b>x")
    assert list_card_ids(page) == report_case.list_ids(range(2 * PAGE_SIZE, 80))
    for value in ("v", "r", "o", "c", "constructor", "%", "<b>x"):
        assert f"“{value}”" in page.get_by_role("alert").inner_text()
    page.get_by_role("button", name="Dismiss").click()
    assert page.get_by_role("alert").count() == 0


def test_back_after_close_does_not_reopen_dialog(page, report_case):
    page.goto(report_case.url)
    page.get_by_role("link", name="Problems", exact=True).click()
    page.get_by_role("button", name="Enlarge").first.click()
    page.get_by_role("button", name="Hide answer").click()
    page.get_by_role("button", name="Close").click()
    expect(page.locator("dialog")).to_have_count(0)
    page.go_back()
    expect(page.locator("#comparison")).to_be_visible()
    expect(page.locator("dialog")).to_have_count(0)


def test_keyboard_navigation(page, report_case):
    def send_key(target, key):
        press_tab_until_focused(page, target)
        page.keyboard.press(key)

    page.goto(f"{report_case.url}#run=concat")
    send_key(get_select(page, "other"), "End")
    assert f"against {CONTROL}" in page.inner_text("#gap")
    send_key(get_link(page, "that concat gets wrong"), "Enter")
    assert list_card_ids(page) == report_case.list_exclusive_errors("concat", CONTROL)[:PAGE_SIZE]

    page.keyboard.press("Tab")  # from the removed link, to the first filter
    page.keyboard.press("Tab")
    page.keyboard.press("Home")
    page.keyboard.press("ArrowDown")
    right = report_case.list_ids(report_case.predictions["concat"].correct == 1)
    assert list_card_ids(page) == right[:PAGE_SIZE]
    with page.expect_download() as download:
        send_key(page.locator("#export"), "Enter")
    assert list(pd.read_csv(download.value.path(), dtype=str).id) == right

    page.goto(f"{report_case.url}#view=relations")
    page.reload()
    send_key(get_link(page, MARKUP), "Enter")
    assert list_card_ids(page) == report_case.list_ids([0])
    page.reload()
    send_key(get_link(page, "Curves"), "Enter")
    send_key(get_link(page, "concat"), "Enter")
    assert page.inner_text("#legend") == "concat"

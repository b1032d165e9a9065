"""Clicks, keys, drops, scrolling and history on the page of `vasr serve`, in a real browser."""

from playwright.sync_api import expect

from tests.vasr.web.browser_helpers import is_uncovered, press_tab_until_focused
from tests.vasr.web.serve_helpers import (
    IMAGE_COUNT,
    choose_files,
    drop_paths,
    expect_chosen_frame,
    expect_frame_image,
    get_gallery_image,
    open_page,
)


def test_chosen_frame_and_scroll_position_survive_search_and_reload(sized_page, serve_case):
    page = sized_page
    open_page(page, f"{serve_case.url}#view=pair")
    page.get_by_label("Choose C").click()
    page.get_by_label("Search the gallery").fill("a cup")
    page.keyboard.press("Enter")
    expect(page.locator("#search-summary")).to_contain_text("a cup")
    get_gallery_image(page, 59).scroll_into_view_if_needed()
    image = get_gallery_image(page, 75)  # on the second page
    image.evaluate("image => image.scrollIntoView({ block: 'center' })")
    top = image.bounding_box()["y"]

    page.reload()
    expect(image).to_be_in_viewport()
    expect(page.locator(".change").first).to_be_attached()
    expect_chosen_frame(page, "C")
    assert abs(image.bounding_box()["y"] - top) < 2
    image.click()
    expect_frame_image(page, "c", serve_case.directory / image.get_attribute("alt"))
    expect(page.locator("#term-a img")).to_have_count(0)
    assert abs(image.bounding_box()["y"] - top) < 2


def test_typed_words_keep_the_next_click_and_focus(page, serve_case):
    open_page(page, serve_case.url)
    page.get_by_label("Words for A").fill("day")
    page.get_by_label("Choose C").click(delay=100)
    expect(page.locator("#term-a .frame")).to_have_text("“day”")
    expect_chosen_frame(page, "C")

    page.get_by_label("Words for A").fill("night")
    page.keyboard.press("Shift+Tab")
    expect(page.locator("#term-a .frame")).to_have_text("“night”")
    expect(page.get_by_label("Choose A")).to_be_focused()


def test_double_click_fills_one_frame(page, serve_case):
    open_page(page, f"{serve_case.url}#view=pair")
    get_gallery_image(page, 4).dblclick()
    expect_frame_image(page, "a", *serve_case.get_paths(4))
    expect_chosen_frame(page, "B")
    expect(page.locator(".term img")).to_have_count(1)


def test_dropped_directory_or_several_files_ask_for_one_image(page, serve_case):
    open_page(page, f"{serve_case.url}#view=pair")
    drop_paths(page, "#term-b", serve_case.directory)
    expect(page.get_by_role("alert")).to_contain_text("B takes one image, but got a directory")
    drop_paths(page, "#gallery", *serve_case.get_paths(0, 1, 2))
    expect(page.get_by_role("alert")).to_contain_text("A takes one image, but got 3 files")
    expect(page.locator(".term img")).to_have_count(0)


def test_slow_upload_shows_progress_and_yields_to_later_choice(page, serve_case, tmp_path, request):
    (first, second), padded = serve_case.get_paths(5, 6), tmp_path / "padded.jpg"
    padded.write_bytes(first.read_bytes() + bytes(2_000_000))
    open_page(page, f"{serve_case.url}#view=pair")
    conditions = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 50_000}
    session = page.context.new_cdp_session(page)
    request.addfinalizer(session.detach)  # which ends the throttling
    session.send("Network.enable")
    session.send("Network.emulateNetworkConditions", conditions)
    choose_files(page, "#term-a", padded)
    progress = page.get_by_role("progressbar", name="Upload for A")
    expect(progress).to_be_visible()
    page.wait_for_selector("#term-a progress[value^='0.']")

    with page.expect_event("requestfailed", lambda request: request.url.endswith("api/uploads")):
        get_gallery_image(page, 6).click()
    expect_frame_image(page, "a", second)
    expect(progress).to_be_hidden()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_file_name_search_by_shortcut_while_scrolled(sized_page, serve_case):
    page, search = sized_page, sized_page.get_by_label("Search the gallery")
    open_page(page, serve_case.url)
    expect(page.locator("#search-summary")).to_have_text(f"{IMAGE_COUNT} photos")
    get_gallery_image(page, 59).scroll_into_view_if_needed()
    get_gallery_image(page, IMAGE_COUNT - 1).scroll_into_view_if_needed()
    assert is_uncovered(search)
    assert is_uncovered(page.get_by_label("Choose A"))

    scroll_position = page.evaluate("scrollY")
    page.keyboard.press("/")
    page.keyboard.type("50078")
    assert page.evaluate("scrollY") == scroll_position
    page.keyboard.press("Enter")
    expect(search).to_have_value("50078")
    expect(get_gallery_image(page, 0)).to_have_attribute("alt", serve_case.names[78])
    assert is_uncovered(get_gallery_image(page, 0))
    search.fill("")
    expect(get_gallery_image(page, 0)).to_have_attribute("alt", serve_case.names[0])


def test_keyboard_navigation(page, serve_case):
    solver = serve_case.solver
    open_page(page, serve_case.url)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Search the gallery")).to_be_focused()
    for role, index in (("a", 0), ("c", 2), ("b", 3)):
        press_tab_until_focused(page, page.locator("#images button").nth(index), max_presses=3)
        page.keyboard.press(role)
        page.keyboard.press("Enter")
    a, b, c = serve_case.get_paths(0, 3, 2)
    first = solver.solve(a, b, c)
    serve_case.expect_answers(page, first)

    page.get_by_label("Reasoner", exact=True).focus()
    use_button = page.get_by_role("button", name="Use as C").first
    press_tab_until_focused(page, use_button)
    page.keyboard.press("Enter")
    serve_case.expect_answers(page, solver.solve(a, b, first.ranking[0].image))
    expect(use_button).to_be_focused()

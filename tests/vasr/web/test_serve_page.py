"""Questions and answers on the page of `vasr serve`, in a real browser."""

import re

import httpx
from playwright.sync_api import expect

import vasr
from reasoners.vector.vocabulary import GENERAL_FACETS
from tests.vasr.web.serve_helpers import (
    MARKUP,
    RUN_NAME,
    choose_files,
    compute_image_id,
    drop_paths,
    expect_chosen_frame,
    expect_frame_image,
    get_gallery_image,
    open_page,
    write_matrix_files,
)

PASTE_SCRIPT = """bytes => {
    const clipboardData = new DataTransfer();
    clipboardData.items.add(new File([new Uint8Array(bytes)], "image.jpg"));
    document.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
}"""


def test_example_then_custom_question_then_back(page, serve_case):
    open_page(page, serve_case.url)
    expect(page.locator(".answer")).to_have_count(10)
    expect(page.locator("#hint")).to_contain_text("an example")
    get_gallery_image(page, 0).click()
    expect(page.locator(".answer")).to_have_count(0)
    expect(page.locator("#hint")).to_contain_text("For B")
    get_gallery_image(page, 11).click()
    get_gallery_image(page, 25).click()
    a, b, c = serve_case.get_paths(0, 11, 25)
    first = serve_case.solver.solve(a, b, c)
    serve_case.expect_answers(page, first)

    page.get_by_role("button", name="Use as C").nth(1).click()
    second = serve_case.solver.solve(a, b, first.ranking[1].image)
    serve_case.expect_answers(page, second)
    page.reload()
    serve_case.expect_answers(page, second)
    page.go_back()
    serve_case.expect_answers(page, first)

    page.locator(".answer img").first.click()
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    expect(page.get_by_role("dialog")).to_contain_text("note: <b>bold</b>")
    assert page.locator("img[src=x], b").count() == 0


def test_two_reasoners_side_by_side_with_descriptions(page, serve_case):
    descriptions = httpx.get(f"{serve_case.url}api/status", trust_env=False).json()["descriptions"]
    paths, solver = serve_case.get_paths(1, 12, 61), serve_case.solver
    open_page(page, serve_case.get_question_url(1, 12, 61))
    page.get_by_role("button", name="Compare").click()
    page.get_by_label("Other reasoner").select_option("arithmetic")
    columns = page.locator(".column").all()
    solutions = solver.solve(*paths), vasr.solve(*paths, gallery=solver.gallery, reasoner="arithmetic")
    for column, solution, name in zip(columns, solutions, (solver.name, "arithmetic"), strict=True):
        serve_case.expect_answers(column, solution)
        expect(column.locator(".description")).to_have_text(descriptions[name])
    left, right = (column.bounding_box() for column in columns)
    assert left["y"] == right["y"]
    shared = set.intersection(*({answer.image for answer in solution.ranking} for solution in solutions))
    expect(page.locator("#agreement")).to_contain_text(f"share {len(shared)} of 10")

    with page.expect_response("**/api/solve") as response:
        page.get_by_label("Reasoner", exact=True).select_option(RUN_NAME)
    assert response.value.json()["reasoner"] == "relation"
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".answer")).to_have_count(10)


def test_each_change_starts_from_its_example(page, serve_case):
    changes = httpx.get(f"{serve_case.url}api/changes", trust_env=False).json()["changes"]
    open_page(page, serve_case.url)
    buttons = page.locator(".change")
    expect(buttons).to_have_text([f"{change['facet']}: {change['from']} → {change['to']}" for change in changes])
    page.get_by_role("button", name="Show all").click()
    assert page.locator("#change-list").evaluate("list => list.scrollWidth <= list.clientWidth")
    buttons.last.click()
    paths = {compute_image_id(path): path for path in serve_case.directory.glob("*.jpg")}
    serve_case.expect_answers(page, serve_case.solver.solve(*map(paths.get, changes[-1]["example"].values())))
    expect_chosen_frame(page, "C")

    page.get_by_role("link", name="Change in words").click()
    buttons.first.click()
    expect(page.get_by_label("The change in words")).to_have_value(changes[0]["to"])
    serve_case.expect_answers(page, serve_case.solver.edit(paths[changes[0]["example"]["c"]], changes[0]["to"]))


def test_change_in_words_then_miss_then_feedback(page, serve_case):
    solver, (c,) = serve_case.solver, serve_case.get_paths(3)
    solutions = ((words, solver.edit(c, words)) for words in GENERAL_FACETS["object"])
    change, solution = next(pair for pair in solutions if not pair[1].has_match)  # the text tower's weights are random
    open_page(page, serve_case.url)
    page.get_by_role("link", name="Change in words").click()
    expect(page.locator(".term:visible")).to_have_count(1)
    page.get_by_label("The change in words").fill(change)
    get_gallery_image(page, 3).click()
    serve_case.expect_answers(page, solution)
    expect(page.locator("#best")).to_have_text("No good match")
    expect(page.locator("#best img")).to_have_count(0)
    expect(page.locator(".miss:visible")).to_have_count(1)

    rejected = page.locator(".answer img").first.get_attribute("alt")
    page.get_by_role("button", name="Wrong").first.click()
    expect(page.locator(f".answer img[alt='{rejected}']")).to_have_count(0)
    page.get_by_role("button", name="Choose the right answer").click()
    chosen = page.locator(f"#images img:not([alt='{rejected}'])").nth(40)
    chosen.click()
    expect(page.locator("#best img")).to_have_attribute("alt", chosen.get_attribute("alt"))
    expect(page.locator("#best .tile")).to_have_class(re.compile("right"))
    expect(page.locator(".miss:visible")).to_have_count(0)
    page.get_by_role("button", name="Right", exact=True).nth(1).click()
    expect(page.get_by_role("button", name="Right", pressed=True)).to_have_count(2)
    assert solver.edit(c, change).ranking[0].image == str(serve_case.directory / chosen.get_attribute("alt"))


def test_text_and_files_as_terms(page, serve_case, photo_dataset, tmp_path):
    first, second = (photo_dataset / f"images/{subject}/plain/0.jpg" for subject in ("rocket", "coins"))
    open_page(page, serve_case.url)
    for letter, words in (("A", "day"), ("B", "<i>night</i>")):
        page.get_by_label(f"Words for {letter}").fill(words)
        page.keyboard.press("Enter")
    with page.expect_file_chooser() as chooser:
        page.get_by_label("File for C").click()
    chooser.value.set_files(first)
    serve_case.expect_answers(page, serve_case.solver.solve("text:day", "text:<i>night</i>", first))
    expect(page.locator("#term-b .frame")).to_have_text("“<i>night</i>”")

    drop_paths(page, "#term-a", second)
    serve_case.expect_answers(page, serve_case.solver.solve(second, "text:<i>night</i>", first))
    get_gallery_image(page, 2).drag_to(page.locator("#term-b .frame"))
    expect_frame_image(page, "b", *serve_case.get_paths(2))
    page.get_by_label("Choose C").click()
    page.evaluate(PASTE_SCRIPT, list(second.read_bytes()))
    expect_frame_image(page, "c", second)
    for content, reason in ((b"text", "it is not an image in a known format"), (bytes(51 << 20), "it is larger than")):
        (tmp_path / "bad.jpg").write_bytes(content)
        drop_paths(page, "#term-a", tmp_path / "bad.jpg")
        expect(page.get_by_role("alert")).to_contain_text(f"A: bad.jpg: Cannot use this file: {reason}")
    expect(page.locator(".answer")).to_have_count(10)


def test_matrix_from_panels_and_from_one_image(page, serve_case, tmp_path):
    panels, candidates, grid, strip = write_matrix_files(tmp_path)
    open_page(page, serve_case.url)
    page.get_by_role("link", name="Matrix").click()
    choose_files(page, "#matrix-panels", panels[:5])
    expect(page.get_by_role("alert")).to_contain_text("3 or 8 panels, but got 5 files")

    for panel_paths, candidate_paths in ((panels, candidates), ([grid], [strip])):
        page.get_by_role("button", name="Start over").click()
        expect(page.locator("#rules")).to_have_count(0)
        drop_paths(page, "#matrix-panels", *reversed(panel_paths))
        with page.expect_response(lambda response: "matrix" in response.url and response.ok) as response:
            choose_files(page, "#matrix-candidates", candidate_paths[::-1])
        assert response.value.request.post_data_json["panels"] == list(map(compute_image_id, panel_paths))
        expect(page.locator("#matrix-status")).to_have_text("Candidate #2 completes the matrix.")
        expect(page.locator("#matrix-ranking figcaption")).to_have_text(["#0", "#1", "#2 answer", "#3"])
        expect(page.locator("#rules")).to_contain_text(response.value.json()["rules"][0])
        assert page.locator("#drawing img").evaluate("image => image.decode().then(() => image.naturalWidth)") > 300

    choose_files(page, "#matrix-panels", serve_case.get_paths(0))
    expect(page.get_by_role("alert")).to_contain_text("Image 1 of the matrix is a photo")
    expect(page.locator("#drawing")).to_have_count(0)

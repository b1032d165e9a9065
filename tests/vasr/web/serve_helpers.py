"""A running server with a solver that gives its expected answers, and helpers that operate its page."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

import pandas as pd
from PIL import Image, ImageDraw
from playwright.sync_api import expect

import vasr
from embeddings.runtime.hashing import compute_digest

MARKUP = "<img src=x onerror=alert(1)>"  # in every file name
RUN_NAME = "relation (mine)"
IMAGE_COUNT = 120


@dataclass
class ServeCase:
    url: str
    directory: Path
    names: list  # in the gallery's order
    solver: vasr.Solver  # has the server's feedback table

    def get_paths(self, *indices):
        return [self.directory / self.names[index] for index in indices]

    def get_question_url(self, a, b, c, **state):
        """Return the page's URL for the images at these indices."""
        ids = map(compute_image_id, self.get_paths(a, b, c))
        return f"{self.url}#{urlencode(dict(zip('abc', ids, strict=True)) | state)}"

    def expect_answers(self, parent, solution):
        for index, answer in enumerate(solution.ranking[:3]):
            card = parent.locator(".answer").nth(index)
            expect(card.locator("img")).to_have_attribute("alt", answer.image.removeprefix(f"{self.directory}/"))
            expect(card).to_contain_text((answer.explanation or "").partition(";")[0])


@contextmanager
def open_serve_case(photo_dataset, backbone, parent):
    directory, rows = parent / "gallery", []
    directory.mkdir()
    for subject in ("cat", "coffee"):
        for source in sorted((photo_dataset / "images" / subject).rglob("*.jpg")):
            name = f"{50000 + len(rows)} {MARKUP}.jpg"
            shutil.copy(source, directory / name)
            rows.append({"path": name, "subject": subject, "look": source.parent.name, "note": "<b>bold</b>"})
    table = directory / "labels.csv"
    pd.DataFrame(rows).to_csv(table, index=False)
    options = {"backbone": backbone, "cache": parent / "cache"}
    run = vasr.train(photo_dataset, reasoner="relation", out=parent / "mine", max_steps=2, **options).run
    options["feedback"] = parent / "feedback.csv"
    with vasr.serve(table, runs=[run], port=0, block=False, **options) as server:
        url = server.wait_until_ready().url
        yield ServeCase(url, directory, [row["path"] for row in rows], vasr.Solver(table, **options))


def compute_image_id(path):
    return compute_digest(path.read_bytes()).hex()


def open_page(page, url):
    """Load `url`, and wait for the gallery and the changes, which move it."""
    page.goto(url)
    expect(page.locator("#images img").first).to_be_attached()
    expect(page.locator("#changes-note")).not_to_contain_text("Looking")


def get_gallery_image(page, index):
    return page.locator("#images img").nth(index)


def expect_frame_image(page, role, path):
    expect(page.locator(f"#term-{role} img")).to_have_attribute("src", f"images/{compute_image_id(path)}?size=small")


def expect_chosen_frame(page, letter):
    expect(page.get_by_role("button", name=f"Choose {letter}", exact=True)).to_have_attribute("aria-pressed", "true")


def choose_files(page, selector, paths):
    page.set_input_files(f"{selector} input[type=file]", paths)


def drop_paths(page, selector, *paths):
    """Drop files or directories as the operating system does. Only Chromium supports this."""
    box, session = page.locator(selector).bounding_box(), page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for event in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": event, "x": box["x"] + 30, "y": box["y"] + 30, "data": data})


def draw_panel(colour, count):
    panel = Image.new("RGB", (120, 120), "white")
    for index in range(count):
        ImageDraw.Draw(panel).circle((24 + 36 * index, 60), 13, colour)
    return panel


def write_matrix_files(directory):
    """Write a matrix whose rows have one colour and 1, 2 and 3 discs, and whose third candidate is the answer.

    Returns:
        The paths of the panels, the candidates, the whole grid, and the candidates as one strip.
    """
    panels = [draw_panel(colour, count) for colour in ("red", "green", "blue") for count in (1, 2, 3)][:8]
    candidates = [draw_panel(*options) for options in (("blue", 2), ("red", 3), ("blue", 3), ("green", 1))]
    # The numbers cross from one digit to two, so alphabetical order is wrong.
    paths = [directory / f"{number}.png" for number in range(5, 17)]
    for image, path in zip(panels + candidates, paths, strict=True):
        image.save(path)
    for name, cells, column_count, row_count in (("grid", panels, 3, 3), ("strip", candidates, 4, 1)):
        sheet = Image.new("RGB", (140 * column_count + 20, 140 * row_count + 20), "white")
        for index in range(column_count * row_count):
            x, y = 20 + 140 * (index % column_count), 20 + 140 * (index // column_count)
            if index < len(cells):
                sheet.paste(cells[index], (x, y))
            ImageDraw.Draw(sheet).rectangle((x - 2, y - 2, x + 121, y + 121), outline="black", width=2)
        sheet.save(directory / f"{name}.png")
    return paths[:8], paths[8:], directory / "grid.png", directory / "strip.png"

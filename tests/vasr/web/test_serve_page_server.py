"""The page of `vasr serve` while the server starts, stops and follows its directory, in a real browser."""

import re
import threading
from urllib.parse import urlsplit

import httpx
import pytest
from PIL import Image
from playwright.sync_api import expect

import vasr
from embeddings.backbones.encoder import Encoder
from scripts.synthetic import write_noise_images
from tests.vasr.web.serve_helpers import choose_files, expect_frame_image, get_gallery_image, open_page


@pytest.fixture
def directory(tmp_path):
    return write_noise_images(tmp_path / "gallery", 20)


@pytest.fixture
def start_server(directory, tiny_backbone):
    return lambda port=0: vasr.serve(directory, backbone=tiny_backbone, port=port, token="open-sesame", block=False)


def test_progress_is_replaced_by_page(page, start_server, monkeypatch):
    resume, encode = threading.Event(), Encoder.__call__
    monkeypatch.setattr(Encoder, "__call__", lambda *arguments: resume.wait(60) and encode(*arguments))
    with start_server() as server:
        page.goto(server.url)
        expect(page.locator("#progress-count")).to_have_text("0 of 20 images")
        resume.set()
        expect(page.locator(".answer")).to_have_count(10)
        expect(page.locator("#loading")).to_be_hidden()
        # This backbone has no text tower.
        expect(page.get_by_label("Words for A")).to_be_hidden()
        expect(page.get_by_role("link", name="Change in words")).to_have_count(0)
        assert "token" not in page.url


def test_page_follows_deleted_added_and_overwritten_files(page, start_server, directory, tmp_path):
    first, second = write_noise_images(tmp_path / "new", 2, seed=1).rglob("*.jpg")
    with start_server() as server:
        open_page(page, server.wait_until_ready().url)
        deleted = page.locator(".answer img").first.get_attribute("alt")
        (directory / deleted).unlink()
        first.rename(directory / "added.jpg")
        expect(page.locator(f"img[alt='{deleted}']")).to_have_count(0)
        added = page.locator("#images img[alt='added.jpg']")
        page.get_by_label("Choose C").click()
        added.click()
        expect_frame_image(page, "c", directory / "added.jpg")

        second.replace(directory / "added.jpg")
        expect(page.get_by_role("alert")).to_contain_text("The image in C is no longer on the server")
        expect(page.locator(".answer")).to_have_count(0)
        expect(added).not_to_have_attribute("src", page.locator("#term-c img").get_attribute("src"))
        added.click()
        expect_frame_image(page, "c", directory / "added.jpg")
        expect(page.locator(".answer")).to_have_count(10)


def test_restart_names_the_frame_of_a_lost_upload(page, start_server, photo_dataset):
    upload = photo_dataset / "images/rocket/plain/0.jpg"
    with start_server() as server:
        open_page(page, server.wait_until_ready().url)
        choose_files(page, "#term-b", upload)
        expect_frame_image(page, "b", upload)
    expect(page.locator("#connection")).to_contain_text("The server does not answer")
    with start_server(urlsplit(server.url).port):
        expect(page.locator("#results").get_by_role("alert")).to_contain_text("The image in B is no longer")
        expect(page.locator("#connection")).to_be_hidden()
        choose_files(page, "#term-b", upload)
        expect(page.locator(".answer")).to_have_count(10)


def test_failed_search_is_repeated(page, serve_case):
    open_page(page, serve_case.url)
    page.route("**/api/images?*", lambda route: route.abort())
    page.get_by_label("Search the gallery").fill("50078")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    expect(page.locator("#images img")).to_have_count(0)
    page.unroute("**/api/images?*")
    page.keyboard.press("Enter")
    expect(get_gallery_image(page, 0)).to_have_attribute("alt", serve_case.names[78])
    expect(page.get_by_role("alert")).to_have_count(0)


def test_small_image_is_enlarged_and_back_closes_dialog(page, start_server, directory):
    for path in directory.rglob("*.jpg"):
        Image.open(path).resize((60, 80)).save(path)
    with start_server() as server:
        open_page(page, server.wait_until_ready().url)
        tile, dialog = page.locator(".answer img").first, page.get_by_role("dialog")
        tile.click()
        box = dialog.locator("img").bounding_box()
        assert min(box["width"], box["height"]) > 2 * tile.bounding_box()["height"]
        page.go_back()
        expect(dialog).to_have_count(0)

        page.get_by_label("Reasoner", exact=True).select_option("arithmetic")
        expect(page.locator("[aria-busy=true]")).to_have_count(0)
        tile.dblclick()
        page.get_by_role("button", name="Close").click()
        expect(dialog).to_have_count(0)
        page.go_back()
        expect(page.get_by_label("Reasoner", exact=True)).not_to_have_value("arithmetic")
        expect(dialog).to_have_count(0)


def test_bookmark_of_missing_run_gets_a_notice(page, serve_case):
    open_page(page, serve_case.get_question_url(0, 11, 25, reasoner="relation (<b>gone)"))
    expect(page.get_by_role("alert")).to_contain_text(f"no reasoner “relation (<b>gone)”, so {serve_case.solver.name}")
    expect(page.locator(".answer")).to_have_count(10)
    page.get_by_role("button", name="Dismiss").click()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_missing_token_gets_instructions(page, serve_case):
    page.context.clear_cookies()
    response = page.goto(serve_case.url.partition("token/")[0])
    assert (response.status, response.headers["content-type"]) == (401, "text/html; charset=utf-8")
    expect(page.get_by_role("heading")).to_contain_text("token")
    expect(page.get_by_role("main")).to_contain_text("vasr serve")


def test_page_answers_while_the_gallery_is_embedded(page, tmp_path, tiny_backbone, monkeypatch):
    resume, update_paths = threading.Event(), vasr.Gallery.update_paths
    monkeypatch.setattr(vasr.Gallery, "update_paths", lambda *arguments: resume.wait(60) and update_paths(*arguments))
    monkeypatch.setattr("vasr.web.solver_set.FIRST_EMBEDDING_SECONDS", 0)
    directory = write_noise_images(tmp_path / "large", 100)
    query = {"a": "0/0.jpg", "b": "0/1.jpg", "c": "0/10.jpg"}
    with vasr.serve(directory, backbone=tiny_backbone, port=0, block=False) as server:
        page.goto(server.url)
        expect(page.locator(".answer")).to_have_count(10)
        expect(page.locator("#summary")).to_contain_text("The answers lack 68 more")
        # A program gets a partial answer only if it asks for one.
        client = httpx.Client(base_url=server.url, trust_env=False)
        progress = {"task": "Embedding", "done": 32, "total": 100, "unit": "images"}
        assert client.get("api/status").json() == {"ready": False, "progress": progress}
        assert client.get("api/health").status_code == client.post("api/solve", json=query).status_code == 503
        assert client.post("api/solve", json=query, headers={"Vasr-Partial": "true"}).status_code == 200

        resume.set()
        server.wait_until_ready()
        ranking = client.post("api/solve", json=query).json()["ranking"]
        expect(page.locator("#summary")).to_have_text(re.compile("100 photos, embedded by [^.]*$"))
    expected = vasr.solve(*(directory / name for name in query.values()), gallery=directory, backbone=tiny_backbone)
    assert [answer["score"] for answer in ranking[:5]] == pytest.approx(
        [answer.score for answer in expected.ranking[:5]], abs=1e-4
    )

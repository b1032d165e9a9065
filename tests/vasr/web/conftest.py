"""Fixtures for tests in a real browser. All share one process of each browser, one server and each report."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import skip_unless_ci
from tests.vasr.web.browser_helpers import TIMEOUT_MS, VIEWPORT_SIZES
from tests.vasr.web.firefox import open_firefox_page
from tests.vasr.web.report_helpers import build_matrix_report, build_report_case
from tests.vasr.web.serve_helpers import open_serve_case

LOCAL_URL_PREFIXES = ("file:", "data:", "blob:", "http://127.0.0.1:", "http://localhost:")


@pytest.fixture(scope="module")
def options(tiny_clip_backbone, tmp_path_factory):
    return {"backbone": tiny_clip_backbone, "cache": tmp_path_factory.mktemp("cache")}


def find_program(*names):
    return next(filter(None, map(shutil.which, names)), None) or skip_unless_ci(f"needs {names[0]} on PATH")


@pytest.fixture(scope="session")
def chromium_tab():
    """One tab for all tests. That halves their CPU time, and the headless shell halves it again."""
    executable = find_program("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=executable, args=["--disable-gpu"]).new_page()
        tab.set_default_timeout(TIMEOUT_MS)
        yield tab


@pytest.fixture(scope="module")
def firefox_page(tmp_path_factory):
    """A script error fails the module's last test."""
    with open_firefox_page(find_program("firefox-esr", "firefox"), tmp_path_factory.mktemp("firefox")) as page:
        yield page
    assert not page.errors


@pytest.fixture
def page(chromium_tab):
    """A blank, desktop-sized tab. A script error, a CSP violation or a non-local request fails the test."""
    page, errors = chromium_tab, []
    listeners = {
        "pageerror": lambda error: errors.append(error),
        "console": lambda message: "Content Security Policy" in message.text and errors.append(message.text),
        "request": lambda request: request.url.startswith(LOCAL_URL_PREFIXES) or errors.append(request.url),
    }
    page.set_viewport_size(VIEWPORT_SIZES["desktop"])
    for event, listener in listeners.items():
        page.on(event, listener)
    yield page
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    page.goto("about:blank")
    page.unroute_all()
    page.emulate_media(color_scheme="light")
    assert not errors


@pytest.fixture(params=["desktop", "phone"])
def sized_page(page, request):
    page.set_viewport_size(VIEWPORT_SIZES[request.param])
    return page


@pytest.fixture(scope="session")
def report_case(photo_dataset, warm_cache_options, tmp_path_factory):
    return build_report_case(photo_dataset, warm_cache_options, tmp_path_factory)


@pytest.fixture(scope="session")
def matrix_report_url(tmp_path_factory):
    return build_matrix_report(tmp_path_factory.mktemp("matrices"))


@pytest.fixture(scope="session")
def serve_case(photo_dataset, tiny_clip_backbone, tmp_path_factory):
    with open_serve_case(photo_dataset, tiny_clip_backbone, tmp_path_factory.mktemp("served")) as case:
        yield case

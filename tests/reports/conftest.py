import shutil

import pytest

from tests.sweeps.conftest import swept  # noqa: F401

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="package")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a page. Any console message, error, dialog or request for something else fails the test."""
    page, trouble, opened = browser.new_page(), [], []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url in opened or trouble.append(request.url))

    def open_page(path, width=1200):
        opened.append(path.as_uri())
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(opened[-1])
        return page

    yield open_page
    page.close()
    assert trouble == []

"""Opens a page in headless Chromium, and holds it to what every page of amr promises."""

import shutil
from contextlib import contextmanager

import pytest

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def opened(path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=FLAGS)
        page = browser.new_page(viewport={"width": 960, "height": 900})
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(path.as_uri())
        yield page
        assert requests == [path.as_uri()]
        assert errors == []
        assert page.locator("script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 960
        browser.close()


def chart_texts(page, title):
    return page.locator(f'figure[aria-label="{title}"] svg text').all_text_contents()

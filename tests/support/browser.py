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

# Labels of a chart that overlap, or that are cut off by its edge.
MISPLACED = """() => [...document.querySelectorAll("svg")].flatMap(svg => {
    const edge = svg.getBoundingClientRect();
    const labels = [...svg.querySelectorAll("text")]
        .map(t => [t.textContent, t.getBoundingClientRect()]);
    const overlap = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 0
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2;
    const isCut = a => a.left < edge.left - 2 || a.right > edge.right + 2
        || a.top < edge.top - 2 || a.bottom > edge.bottom + 2;
    return labels.flatMap(([text, box], n) => isCut(box) ? [[text]]
        : labels.slice(0, n).filter(other => overlap(box, other[1]))
            .map(other => [other[0], text]));
})"""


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
        assert page.evaluate(MISPLACED) == []
        assert path.stat().st_size < 3_000_000
        browser.close()


def tooltips(page, title):
    return page.locator(f'figure[aria-label="{title}"] svg title').all_text_contents()


def chart_texts(page, title):
    return page.locator(f'figure[aria-label="{title}"] svg text').all_text_contents()

"""Headless Chromium that can reach only loopback, and what a user does in MLflow's runs table."""

import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE = 120_000
"""Milliseconds, for a busy machine."""

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    # Addresses written as numbers go through these rules too.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_CELLS = """() => {
    const rows = {};
    const text = cell => cell.innerText.trim().split('\\n').pop();  // A name follows its colour.
    for (const cell of document.querySelectorAll('.ag-row .ag-cell')) {
        const index = cell.closest('.ag-row').getAttribute('row-index');
        const id = CSS.escape(cell.getAttribute('col-id'));
        const header = document.querySelector(`.ag-header-cell[col-id="${id}"]`);
        if (header) (rows[index] ??= {})[header.innerText.trim()] = text(cell);
    }
    return Object.values(rows).filter(row => row['Run Name']);
}"""


@contextmanager
def open_page():
    """Yields a page, and a list of the addresses beyond loopback that it asks for."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("Chromium is not on PATH.")
    outside = []

    def note(request):
        address = urlsplit(request.url)
        if address.scheme not in ("blob", "data") and address.hostname != "127.0.0.1":
            outside.append(request.url)

    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_FLAGS)
        context = browser.new_context(viewport={"width": 2600, "height": 900})
        context.set_default_timeout(PATIENCE)
        context.on("request", note)
        yield context.new_page(), outside
        browser.close()


def open_table(page, url, column):
    """The rows from the top, each by its columns' names, once the view with `column` shows."""
    page.goto("about:blank")
    page.goto(url)
    expect(page.locator(".ag-header-cell", has_text=column).first).to_be_visible()
    expect(page.locator(".ag-row a").first).to_be_visible()
    return page.evaluate(_CELLS)


def tick(page, names):
    for name in names:
        page.locator(".ag-row", has_text=name).get_by_role("checkbox").first.check()


def tag_ticked(page, key):
    page.get_by_test_id("runs-tag-multiselect-trigger").click()
    page.get_by_role("button", name="Add new tag").click()
    page.get_by_test_id("add-new-tag-key-input").fill(key)
    page.get_by_test_id("add-new-tag-value-input").fill("yes")
    page.get_by_role("button", name="Add", exact=True).click()
    with page.expect_response("**/runs/search"):  # The table reloads once a run is tagged.
        page.get_by_role("button", name="Save", exact=True).click()

"""A page in headless Chromium that can reach nothing but loopback."""

import os
import shutil

import pytest


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not chromium:
        pytest.skip("no browser: install chromium, or set CHROMIUM to its path")
    with playwright.sync_playwright() as driver:
        # Playwright turns off background networking; the rule keeps Chromium from looking up any other host.
        flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        page = driver.chromium.launch(executable_path=chromium, args=flags).new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors

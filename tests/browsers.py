"""What the tests of pages share."""

import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

MARKUP = "<img src=x onerror=document.title='ran'>"
PHONE = {"width": 390, "height": 750}


@contextmanager
def chromium_page(**options):
    chromium = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        flags = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        page, problems = browser.new_context(**options).new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        yield page
        assert not problems and page.title() != "ran"


@contextmanager
def listening(*arguments, port=0):
    """A cardfast command that serves, and its address."""
    command = [sys.executable, "-m", "cardfast", *map(str, arguments), "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            urls = (found[0] for line in process.stderr if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
            yield process, next(urls)
        finally:
            process.kill()


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def unnamed_controls(page):
    """The lines of the accessibility tree that a screen reader could not announce."""
    lines = page.locator("body").aria_snapshot().splitlines()
    return [
        line for line in lines if re.fullmatch(r"\s*- (button|img|textbox|combobox|checkbox|progressbar)(:.*)?", line)
    ]

"""The report and the server, in a real browser."""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

import cardfast
from cardfast.serving.server import MAX_UPLOAD_BYTES
from pictures import encoded, make_folder, picture, put

MARKUP = "<img src=x onerror=document.title='ran'>"


@pytest.fixture(scope="module")
def marked_up(tmp_path_factory):
    data = make_folder(tmp_path_factory.mktemp("data"), {"train": 15, "test": 4}, (MARKUP, "猫 $x$"))
    put(data, f"test/{MARKUP}/<b>wrong.png", kind=1)
    return [cardfast.train(data, "mlp", epochs=epochs, out=tmp_path_factory.mktemp("run")) for epochs in (10, 1)]


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        flags = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
        page, problems = playwright.chromium.launch(executable_path=chromium, args=flags).new_page(), []
        page.on("pageerror", problems.append)
        yield page
        assert not problems and page.title() != "ran"


@pytest.fixture(scope="module")
def server(marked_up):
    command = [sys.executable, "-m", "cardfast", "serve", cardfast.export(marked_up[0]).path, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(found[0] for line in process.stderr if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
        finally:
            process.terminate()


@pytest.mark.parametrize("width", [1280, 360])
def test_the_report(marked_up, page, width):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(cardfast.report(*marked_up, out="both.html").resolve().as_uri())
    text = page.inner_text("body")
    assert MARKUP in text and "<b>wrong.png" in text and "within noise" in text and len(requests) == 1
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_servers_page(server, page):
    page.goto(server)
    page.set_input_files("#files", {"name": "<i>a.png", "mimeType": "image/png", "buffer": encoded(picture(0))})
    expect(page.locator("article h2")).to_contain_text(MARKUP)
    assert page.locator("progress").count() == 2 and page.inner_text("article small") == "<i>a.png"
    page.click("#camera")
    page.wait_for_function("view.videoWidth > 0")
    page.click("#camera")
    expect(page.locator("progress")).to_have_count(4)


def test_the_camera_opens_once_and_can_be_turned_off(server, page):
    page.goto(server)
    page.evaluate("""() => {
        const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
        window.streams = [];
        navigator.mediaDevices.getUserMedia = async wish => { streams.push(await open(wish)); return streams.at(-1) };
        camera.click(), camera.click();
    }""")
    page.click("#off")
    assert page.evaluate("streams.map(stream => stream.active)") == [False]
    page.click("#camera")
    page.wait_for_function("view.videoWidth > 0")
    page.evaluate("streams[1].getTracks()[0].stop()")  # as when it is unplugged
    page.click("#camera")
    expect(page.locator("#view")).to_be_hidden()
    assert page.locator("article").count() == 0


def test_many_clients_with_broken_uploads(server, marked_up):
    uploads = [encoded(picture(number % 2, number))[: 100 if number % 5 == 0 else None] for number in range(80)]
    with httpx.Client(trust_env=False) as client, ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda body: client.post(f"{server}/predict", content=body), uploads))
    for reply, expected in zip(replies, cardfast.predict(marked_up[0], uploads), strict=True):
        assert reply.status_code == (400 if expected.error else 200)
        assert reply.json().get("confidence", 0) == pytest.approx(expected.confidence, abs=1e-5)
        assert reply.json().get("label", "") == expected.label


def test_the_servers_limits(server):
    with httpx.Client(trust_env=False) as client:
        assert client.post(f"{server}/predict", content=bytes(MAX_UPLOAD_BYTES + 1)).status_code == 413
        assert client.get(server, headers={"host": "other.example"}).status_code == 400

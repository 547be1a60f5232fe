"""The report and the server, in a real browser."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import cardfast
from browsers import MARKUP, PHONE, chromium_page, fits, listening, unnamed_controls
from cardfast.serving.server import MAX_UPLOAD_BYTES
from pictures import encoded, make_folder, picture, put


def upload(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


@pytest.fixture(scope="module")
def marked_up(tmp_path_factory):
    data = make_folder(tmp_path_factory.mktemp("data"), {"train": 15, "test": 4}, (MARKUP, "猫 $x$"))
    put(data, f"test/{MARKUP}/<b>wrong.png", kind=1)
    return [cardfast.train(data, "mlp", epochs=epochs, out=tmp_path_factory.mktemp("run")) for epochs in (10, 1)]


@pytest.fixture
def page():
    with chromium_page() as page:
        yield page


@pytest.fixture(scope="module")
def server(marked_up):
    with listening("serve", cardfast.export(marked_up[0]).path) as (_, url):
        yield url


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
    assert "taken for" in text and not unnamed_controls(page)
    assert page.locator(".hint").first.is_visible() == (width < 400)
    assert page.evaluate("[...document.querySelectorAll('.wide img')].every(img => img.width == img.naturalWidth)")
    page.emulate_media(media="print")
    assert page.evaluate("[...document.querySelectorAll('.scroll')].every(box => box.scrollHeight == box.clientHeight)")


def test_the_servers_page(server, page):
    page.goto(server)
    page.set_input_files("#files", {"name": "<i>a.png", "mimeType": "image/png", "buffer": encoded(picture(0))})
    expect(page.locator("article h2")).to_contain_text(MARKUP)
    assert page.locator("progress").count() == 2 and page.inner_text("article small") == "<i>a.png"
    page.click("#camera")
    page.wait_for_function("() => view.videoWidth > 0")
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
    page.wait_for_function("() => view.videoWidth > 0")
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


def test_health_and_description(server):
    with httpx.Client(trust_env=False) as client:
        assert client.get(f"{server}/health").json() == {"status": "ok"}
        described = client.get(f"{server}/model").json()
    assert (described["model"], described["classes"], described["finds"]) == ("mlp", [MARKUP, "猫 $x$"], False)


def test_the_page_on_a_phone(onnx_file):
    with (
        chromium_page(viewport=PHONE, has_touch=True, is_mobile=True) as page,
        listening("serve", onnx_file) as (_, url),
    ):
        page.goto(url)
        expect(page.locator("#about")).to_have_text("cnn, which knows 3 classes")
        page.tap("#camera")
        page.wait_for_function("() => view.videoWidth > 0")
        page.tap("#camera")
        expect(page.locator("progress")).to_have_count(3)
        expect(page.locator("article h2")).to_be_in_viewport()

        noise = np.random.default_rng(0).integers(0, 256, (24, 24, 3), np.uint8)
        files = [upload("1.tif", encoded(picture(0), "TIFF")), upload("2.txt", b"text")]
        files += [upload(f"{number}.png", encoded(Image.fromarray(noise))) for number in (3, 4, 5, 6, 7, 8)]
        page.set_input_files("#files", files)
        expect(page.locator("progress")).to_have_count(24)
        assert page.locator("[data-part=name]:is(small)").all_inner_texts()[:3] == ["1.tif", "2.txt", "3.png"]
        first, second, third = page.locator("article").all_inner_texts()[:3]
        assert "No preview" in first and "%" in first and "Cannot read it" in second and "Not sure, because" in third
        expect(page.locator("#advice")).to_contain_text("--recipe photo")
        assert page.locator("#advice").is_visible() and fits(page) and not unnamed_controls(page)


def test_without_a_secure_context_the_camera_app_takes_the_photo(server, page):
    page.add_init_script("delete Navigator.prototype.mediaDevices")
    page.goto(server)
    with page.expect_file_chooser() as chooser:
        page.press("#camera", "Enter")
    assert chooser.value.element.get_attribute("capture") == "environment"
    chooser.value.set_files(upload("a.png", encoded(picture(0))))
    expect(page.locator("progress")).to_have_count(2)


def test_a_dropped_folder(server, page, shapes):
    page.goto(server)
    session = page.context.new_cdp_session(page)
    dragged = {"items": [], "files": [str(shapes / "test")], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 400, "y": 150, "data": dragged})
    expect(page.locator("progress")).to_have_count(2 * 15)


@pytest.mark.skipif(sys.platform == "win32", reason="pauses a process")
def test_a_server_that_pauses_and_goes_away(onnx_file, page):
    with listening("serve", onnx_file) as (process, url):
        page.goto(url)
        expect(page.locator("#about")).to_contain_text("3 classes")
        process.send_signal(signal.SIGSTOP)
        page.set_input_files("#files", upload("a.png", encoded(picture(0))))
        expect(page.locator("article")).to_contain_text("Still waiting", timeout=15_000)
    expect(page.locator("article")).to_contain_text("The server does not answer")
    with listening("serve", onnx_file, port=url.rpartition(":")[2]):
        page.get_by_role("button", name="Try again").click()
        expect(page.locator("progress")).to_have_count(3)

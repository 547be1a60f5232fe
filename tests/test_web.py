"""The web export, on a static host, in real browsers."""

import json
import queue
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

import cardfast
from browsers import PHONE, chromium_page, fits
from cardfast.exporting import web_folder
from pictures import picture


class Host(SimpleHTTPRequestHandler):
    """A static host. What a test's own script posts goes to the test."""

    def do_POST(self):
        self.server.posted.put(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def site(run, tmp_path_factory):
    done = cardfast.export(run, tmp_path_factory.mktemp("host") / "app", format="web")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Host, directory=Path(done.path).parent)) as host:
        host.posted, host.export, host.url = queue.Queue(), done, f"http://127.0.0.1:{host.server_port}/app/"
        threading.Thread(target=host.serve_forever).start()
        yield host
        host.shutdown()


@pytest.fixture(scope="module")
def photos(site):
    """Every way that a phone turns a photo, a large one, a transparent one and a grey one."""
    folder = Path(site.export.path).parent
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        picture(0, size=(60, 40)).save(folder / f"turned{orientation}.jpg", exif=exif, quality=95)
    picture(1, size=(300, 200)).resize((3000, 2000)).save(folder / "large.jpg")
    clear = picture(2).convert("RGBA")
    clear.paste((255, 0, 0, 0), (0, 0, 8, 24))
    clear.save(folder / "clear.png")
    picture(1).convert("L").save(folder / "grey.png")
    return sorted([*folder.glob("*.jpg"), *folder.glob("*.png")])


def assert_as_python(run, photos, answers):
    expected = cardfast.predict(run, photos)
    assert len({round(each.confidence, 2) for each in expected if "turned" in each.path}) > 1  # a turn does matter
    for ours, theirs in zip(expected, answers, strict=True):
        assert {each["label"]: each["confidence"] for each in theirs["top"]} == pytest.approx(dict(ours.top), abs=0.02)


ASK = """async names => {
    const model = await import("./model.js");
    return Promise.all(names.map(async name => model.classify(await (await fetch("../" + name)).blob())));
}"""


def test_the_page_answers_as_python_does_and_sends_nothing(run, site, photos):
    with chromium_page(viewport=PHONE) as page:
        assert "Python's label on 30 of 30" in site.export.in_browser
        requests = []
        page.on("request", lambda request: requests.append((request.method, request.url)))
        page.goto(site.url)
        assert_as_python(run, photos, page.evaluate(ASK, [photo.name for photo in photos]))

        page.context.set_offline(True)
        page.set_input_files("#files", photos[0])
        expect(page.locator("article h2")).to_contain_text(cardfast.predict(run, photos[0]).label)
        page.click("#camera")
        page.wait_for_function("() => view.videoWidth > 0")
        page.click("#camera")
        expect(page.locator("progress")).to_have_count(6)
        assert fits(page)
    assert all(method == "GET" and site.url.removesuffix("app/") in url for method, url in requests)


def test_firefox(run, site, photos, tmp_path):
    firefox = shutil.which("firefox-esr") or shutil.which("firefox") or pytest.skip("needs Firefox")
    folder, names = Path(site.export.path), json.dumps([photo.name for photo in photos])
    (folder / "test.html").write_text(
        (folder / "index.html").read_text() + '<script type="module" src="test.js"></script>'
    )
    (folder / "test.js").write_text(f"""
        const until = async test => {{ while (!test()) await new Promise(resolve => setTimeout(resolve, 50)) }};
        const answers = await ({ASK})({names});
        camera.click();
        await until(() => view.videoWidth);
        camera.click();
        await until(() => document.querySelector("progress"));
        fetch("/", {{method: "POST", body: JSON.stringify(answers)}});
    """)
    preferences = {"media.navigator.streams.fake": True, "media.navigator.permission.disabled": True}
    preferences |= {"network.dns.disabled": True}  # so that it calls none of its maker's services
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in preferences.items()]
    (tmp_path / "user.js").write_text("\n".join(lines))
    with subprocess.Popen(
        [firefox, "--headless", "--no-remote", "--profile", tmp_path, site.url + "test.html"]
    ) as browser:
        try:
            assert_as_python(run, photos, site.posted.get(timeout=120))
        finally:
            browser.terminate()


def test_the_page_draws_a_box_and_obeys_a_threshold(shapes):
    run = cardfast.train(shapes, "cnn", find=True, size=32, epochs=2, report=False)
    folder = Path(cardfast.export(run, format="web", recall={"ring": 0.8}).path)
    expected = cardfast.predict(folder / "model.onnx", shapes / "test/bar/0.png")
    with chromium_page() as page:
        page.route("**/*", lambda route: route.fulfill(path=folder / route.request.url.rpartition("/")[2]))
        page.goto("http://localhost/index.html")
        page.set_input_files("#files", shapes / "test/bar/0.png")
        expect(page.locator("article h2")).to_contain_text(expected.label)
        box, photo = (page.locator(f"article {part}").bounding_box() for part in (".box", "img"))
    assert box["width"] / photo["width"] == pytest.approx(expected.box[2] - expected.box[0], abs=0.02)


def test_a_page_that_answers_otherwise_is_not_written(run, cli, monkeypatch):
    files = web_folder.page_files("web")
    files["model.js"] = files["model.js"].replace(b"rgb[index] = rgba[", b"rgb[index] = 255 - rgba[")
    monkeypatch.setattr(web_folder, "page_files", lambda _: files)
    shutil.which("chromium") or pytest.skip("needs Chromium")
    assert cli("export", run.path, "--format", "web", "-o", "site").status == 1 and not list(Path().iterdir())


def test_only_its_own_site_is_replaced(run, site, cli):
    shutil.copytree(site.export.path, "site")
    Path("site/CNAME").write_text("mine")
    assert cli("export", run.path, "--format", "web", "-o", "site").status == 0 and Path("site/CNAME").exists()
    Path("site/index.html").write_text("my own page")
    assert cli("export", run.path, "--format", "web", "-o", "site").refused("not overwrite")
    Path("site/index.html").unlink()
    assert cli("export", run.path, "--format", "web", "-o", "site").refused("not overwrite")

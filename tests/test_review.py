"""Fixing labels, labelling more and sorting photos."""

import csv
import shlex
import unicodedata
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from starlette.testclient import TestClient

import cardfast
from browsers import MARKUP, PHONE, chromium_page, fits, listening, unnamed_controls
from cardfast.data.sources.scan import scan
from cardfast.labelling.choices import LabelTable
from cardfast.labelling.guessing import Guesser, joined
from cardfast.outputs import LABELS, checked_output
from cardfast.workflows.review import reviewing
from pictures import CLASSES, make_folder, picture


def grey_photo(kind, seed, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(seed).normal(0, 45, (24, 24))
    Image.fromarray((np.asarray(picture(kind).convert("L")) + noise).clip(0, 255).astype(np.uint8)).save(path)


@pytest.fixture(scope="module")
def loose(tmp_path_factory):
    """Unlabelled photos, each with its class in its name."""
    folder = tmp_path_factory.mktemp("loose") / "test"  # a name that must not make them test images
    for seed in range(120):
        grey_photo(seed % 3, 5000 + seed, folder / f"{CLASSES[seed % 3]} {seed}.png")
    (folder / "broken.png").write_text("no image")
    return folder


@pytest.fixture(scope="module")
def sloppy(tmp_path_factory):
    """A run with a wrong label in train and one in test, and a picture that is in two classes."""
    data = tmp_path_factory.mktemp("sloppy") / "data"
    for number in range(90):
        grey_photo(
            number % 3, number, data / ("train" if number < 75 else "test") / CLASSES[number % 3] / f"{number}.png"
        )
    grey_photo(0, 900, data / "train" / CLASSES[1] / "wrong.png")
    grey_photo(0, 901, data / "test" / CLASSES[1] / "wrong in test.png")
    grey_photo(2, 2, data / "train" / CLASSES[0] / "twin.png")
    return cardfast.train(data, "mlp", epochs=30, augment="none", out=tmp_path_factory.mktemp("run"), report=False)


@contextmanager
def opened(*arguments, **options):
    with reviewing(*arguments, **options) as (site, looker):
        looker.join(120)
        assert not looker.failure
        yield site


def true_class(question):
    return Path(question.name).name.split()[0]


def rows_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return {Path(row["path"]).name: row for row in csv.DictReader(file)}


def test_left_out_scores_are_those_of_a_fit_without_the_image():
    features = joined([np.random.default_rng(0).normal(size=(30, 5))])
    marks = np.eye(3, dtype=bool)[np.arange(30) % 3]
    without = Guesser(features[1:], marks[1:]).scores(features[:1])[0]
    assert Guesser(features, marks).left_out[0] == pytest.approx(without, abs=1e-4)


def test_audit_finds_a_label_that_the_model_knows_by_heart(sloppy):
    suspects = cardfast.audit(sloppy.source, sloppy).suspects[:4]
    assert (f"train/{CLASSES[1]}/wrong.png", CLASSES[0]) in [(each.path, each.prediction) for each in suspects]


def test_the_whole_loop(sloppy, loose, cli):
    before = {file: file.read_bytes() for folder in (Path(sloppy.source), loose) for file in folder.rglob("*.png")}
    with opened(sloppy, loose) as site:
        screens = site.screens
        doubts = {Path(question.name).name: question for question in screens.to_fix()}
        assert doubts["wrong.png"].guesses == [CLASSES[0]] and "wrong in test.png" not in doubts
        assert [len(each["ids"]) for each in doubts["twin.png"].examples] == [1, 3, 3]
        screens.choose({doubts["wrong.png"].id: CLASSES[0].upper()})
        screens.choose({doubts["twin.png"].id: ""})
        assert not {"wrong.png", "twin.png"} & {Path(question.name).name for question in screens.to_fix()}
        for _ in range(2):
            screens.choose({question.id: true_class(question) for question in screens.to_label()})
        guesses = screens.to_accept()
        assert len(guesses) > 20 and all(question.guesses[0] == true_class(question) for question in guesses)
        screens.choose({question.id: question.guesses[0] for question in guesses}, guessed=True)
        assert "1 are unreadable" in screens.tally()
    assert before == {file: file.read_bytes() for file in before}
    assert rows_of("data-labels.csv")["wrong.png"]["label"] == CLASSES[0]

    guessed = {Path(question.name).name for question in guesses}
    for options in ([], ["--folds", 3]):
        done = cli(*shlex.split(site.command)[1:], "--model", "mlp", "--epochs", 1, "--no-report", "--json", *options)
        counts = done.json["counts"]
        assert (counts["train"] + counts["valid"], counts["test"]) == (76 + 24 + len(guessed), 16)
        again = cardfast.list_runs("runs")[0].run if not options else None
        scored = cardfast.evaluate(done.json["run"], "folds" if options else "valid")
        assert not guessed & {Path(path).name for path in scored.paths}
        if options:
            assert scored.total == 76 + 24
        else:
            with opened(again, loose) as second:
                assert second.screens.table.path == screens.table.path and second.screens.table.last_step == 5


def test_a_guess_is_not_scored_even_if_the_table_is_edited(run, shapes):
    files = sorted(shapes.glob("test/*/*.png"))
    rows = [f"{file},{file.parent.name},{'guess' if row % 3 else 'person'},test" for row, file in enumerate(files)]
    Path("labels.csv").write_text("\n".join(["path,label,labelled_by,split", *rows]))
    assert scan("labels.csv").counts == {"train": 10, "test": 5}
    Path("labels.csv").write_text(Path("labels.csv").read_text().replace(",test\n", ",train\n"))
    assert cardfast.evaluate(run, "train", data="labels.csv").total == 5


def test_any_name_comes_back_from_the_table(tmp_path):
    names = ["007", "=1+1", "'quoted", "cat; dog", "cat", "dog", "[a, b]", 'say "hi", twice', "TRUE", "猫"]
    files = [tmp_path / "photos" / unicodedata.normalize("NFD", f"é {number}.png") for number in range(len(names))]
    for seed, file in enumerate(files):
        grey_photo(0, seed, file)
    LabelTable(Path("labels.csv")).choose(dict(zip(map(str, files), names)))
    table = scan("labels.csv")
    assert [table.label_text(row) for row in range(len(table))] == names
    assert rows_of("labels.csv")[files[1].name]["label"] == "'=1+1"


def test_groups_stay_in_the_table(tmp_path):
    data = make_folder(tmp_path / "data", {"train": 8})
    run = cardfast.train(data, "mlp", grey=True, group_pattern=r"(\d)\.png", epochs=1, report=False)
    with opened(run) as site:
        assert len(set(scan(site.screens.table.path).group)) == 8


def test_a_copy_of_a_test_image_is_never_offered(sloppy, tmp_path):
    (tmp_path / "copy.png").write_bytes(next(Path(sloppy.source).glob("test/*/75.png")).read_bytes())
    grey_photo(0, 7000, tmp_path / "new.png")
    with opened(sloppy, tmp_path) as site:
        assert [Path(question.name).name for question in site.screens.to_label()] == ["new.png"]


def test_two_writers_and_a_spreadsheet_lose_nothing():
    first, second = LabelTable(Path("labels.csv")), LabelTable(Path("labels.csv"))
    first.choose({"a": "cat"})
    assert second.choose({"a": "dog"}) == [] and second.choose({"a": "dog", "b": "dog"}, guessed=True)
    Path("labels.csv").write_text(Path("labels.csv").read_text("utf-8-sig").replace("cat", "lynx"))
    first.choose({"b": "fox"})
    assert {name: row["label"] for name, row in rows_of("labels.csv").items()} == {"a": "lynx", "b": "fox"}
    second.undo()
    assert [rows_of("labels.csv")["b"][key] for key in ("label", "labelled_by")] == ["dog", "guess"]
    Path("labels.csv").write_text(Path("labels.csv").read_text("utf-8-sig").replace("was_by", "was_by,notes"))
    with pytest.raises(cardfast.CardfastError, match="columns"):
        first.choose({"c": "cat"})


def test_a_run_on_an_archive(cli):
    run = cardfast.train("digits", "mlp", epochs=1, report=False)
    with opened(run) as site:
        site.screens.choose({site.screens.to_fix()[0].id: ""})
    done = cli(*shlex.split(site.command)[1:], "--model", "mlp", "--epochs", 1, "--no-report", "--json").json
    assert sum(done["counts"].values()) == sum(run.counts.values()) - 1


def test_refusals(sloppy, loose, cli):
    Path("mine.csv").write_text("file,label")
    assert cli("review", loose, "-o", "mine.csv").refused("will not overwrite")
    assert cli("review", sloppy.path, loose, "-o", loose / "labels.csv").refused("inside")
    assert cli("review", "nowhere").refused("not a folder") and cli("review", loose, loose).refused("not a run")


def test_only_its_own_page_is_served(sloppy):
    with opened(sloppy) as site:
        client = TestClient(site.application(), "http://localhost")
        token = client.get("/status").json()["token"]
        choice = {"labels": {site.screens.to_fix()[0].id: "x"}, "guessed": False}
        assert client.post("/choose", json=choice).status_code == client.get("/images/0").status_code == 403
        assert client.get("/status", headers={"host": "other.example"}).status_code == 400
        assert [client.get(f"/images/{name}?review={token}").status_code for name in (0, 999, "..%2f")] == [
            200,
            404,
            404,
        ]
        for labels in ({-1: "x"}, {0: "a test image"}, {20: 5}, {20: "a\0b"}):
            reply = client.post("/choose", json=choice | {"labels": labels}, headers={"x-review": token})
            assert reply.status_code == 400, labels
        assert site.screens.table.last_step == 0


def test_from_nothing_by_keyboard_through_a_kill(loose):
    with chromium_page() as page:
        with listening("review", loose) as (_, url):
            page.goto(url)
            expect(page.locator("form")).to_have_count(12, timeout=60_000)
            names = [Path(name).name.split()[0] for name in page.locator("form small").all_inner_texts()]
            assert set(names[:4]) == set(CLASSES) and not unnamed_controls(page)
            for number, name in enumerate([*names[:-1], MARKUP]):
                expect(page.locator("form input").nth(number)).to_be_focused()
                page.keyboard.type(name)
                page.keyboard.press("Enter")
            expect(page.locator("form h2").first).to_contain_text("Perhaps")
            assert page.locator("form input").first.input_value() in CLASSES
            page.keyboard.press("Alt+KeyZ")
            expect(page.locator("#tally")).to_contain_text("11 decided")
            expect(page.locator("form input").first).to_be_focused()
            page.keyboard.press("Alt+KeyX")
            expect(page.locator("#tally")).to_contain_text("12 decided")
            other = page.context.new_page()
            other.goto(url)
            expect(other.locator("#tally")).to_contain_text("12 decided")
            assert other.inner_text("#command") == f"cardfast train {Path('test-labels.csv').absolute()}"
        page.keyboard.press("Enter")
        expect(page.locator("#problem")).to_contain_text("does not answer")
        assert sorted(row["label"] for row in rows_of("test-labels.csv").values()) == sorted([*names[:-1], ""])
        with listening("review", loose, port=url.rpartition(":")[2]):
            page.click("#retry")
            expect(page.locator("#problem")).to_contain_text("Reload")
            page.reload()
            page.click("#undo")
            expect(page.locator("#tally")).to_contain_text("11 decided")


def test_by_touch_on_a_phone(sloppy, loose):
    with (
        chromium_page(viewport=PHONE, has_touch=True, is_mobile=True) as page,
        listening("review", sloppy.path, loose) as (_, url),
    ):
        page.goto(f"{url}#fix")
        card = page.locator("form", has_text="wrong.png")
        card.get_by_role("button", name=CLASSES[0]).tap(timeout=60_000)
        expect(card).to_contain_text(f"Saved as {CLASSES[0]}")
        page.wait_for_function("() => [...document.images].every(image => image.naturalWidth)")
        assert fits(page) and not unnamed_controls(page)
        page.get_by_role("button", name="Label", exact=True).tap()
        for number in range(12):
            card = page.locator("form", has_text="test/").nth(number)
            card.get_by_role("button", name=Path(card.locator("small").inner_text()).name.split()[0]).tap()
        expect(page.locator("#tally")).to_contain_text("13 decided")
        page.get_by_role("button", name="Sure ones").tap()
        page.get_by_role("checkbox").first.uncheck()
        offered = page.get_by_role("checkbox").count()
        assert fits(page) and not unnamed_controls(page)
        page.tap("#accept")
        expect(page.locator("#tally")).to_contain_text(f"{offered - 1} guesses accepted")


def test_sorting_copies_and_overwrites_nothing(onnx_file, shapes, cli):
    answers = cardfast.predict(onnx_file, shapes)
    Path("sorted/ring").mkdir(parents=True)
    Path("sorted/ring/0.png").write_text("mine")
    for _ in range(2):
        assert cli("predict", onnx_file, shapes, "--sort", "sorted").status == 0
    copies = [(file.parent.name, file.read_bytes()) for file in Path("sorted").glob("*/*")]
    expected = [(each.label if each.sure else "not sure", Path(each.path).read_bytes()) for each in answers]
    assert sorted(copies) == sorted([*expected, ("ring", b"mine")])
    assert cli("predict", onnx_file, "sorted/ring", "--sort", "sorted").refused("never writes")


def test_sorting_from_python_stays_out_of_the_data(run, shapes):
    picture(0).save("one.png")
    assert (
        cardfast.predict(run, "one.png", sort="sorted").file is None
        and len(list(Path("sorted").glob("*/one.png"))) == 1
    )
    with pytest.raises(cardfast.CardfastError, match="never writes"):
        cardfast.predict(run, "one.png", sort=shapes / "train")


@pytest.mark.parametrize("separator", [";", "\t", ", "])
def test_a_table_that_a_spreadsheet_saved_is_read(separator):
    rows = [
        ["Path", "split", "Label", "group", "Labelled_By", "step", "was", "was_by", ""],
        ["a.png", "valid", "dog ", "", "Person", "1.0", "cat", "data", ""],
        ["  "],
    ]
    path = Path("labels.csv")
    path.write_text("\r\n".join(map(separator.join, rows)))
    table = LabelTable(checked_output(path, LABELS, []))
    assert table.entries == {"a.png": ("a.png", "dog", "valid", "", "person", "1", "cat", "data")}
    table.undo()
    assert LabelTable(path).entries["a.png"].label == "cat"


def test_notes_in_the_table_are_refused_and_kept():
    text = "path,label,split,group,labelled_by,step,was,was_by\na.png,cat,train,,data,,,,looks odd\n"
    Path("labels.csv").write_text(text)
    with pytest.raises(cardfast.CardfastError, match="no other columns"):
        LabelTable(Path("labels.csv"))
    assert Path("labels.csv").read_text() == text

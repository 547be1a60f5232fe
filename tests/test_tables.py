import shutil
import unicodedata

import pytest

from cardfast import CardfastError
from pictures import contents, put, read, reasons

ROWS = [(f"{number:04}.png", "ab"[number % 2]) for number in range(10)]
CLEAN = "file,label\n" + "".join(f"{name},{label}\n" for name, label in ROWS)


@pytest.fixture
def table(tmp_path):
    put(tmp_path, *(f"images/{name}" for name, _ in ROWS))

    def write(text, encoding="utf-8", **settings):
        (tmp_path / "labels.csv").write_bytes(text.replace("ROOT", str(tmp_path)).encode(encoding))
        return read(tmp_path / "labels.csv", **settings)

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,\n"),
        "\ufeff" + CLEAN,
        "My photos, labelled\n\n" + CLEAN,
        "sep=,\n" + CLEAN,
        CLEAN.replace("file,label", '"File Name","LABEL"'),
        CLEAN.replace(".png", ""),
        CLEAN.replace(".png", ".PNG"),
        CLEAN.replace("\n0", "\nimages\\0"),
        CLEAN.replace("\n0", "\n./images/0"),
        CLEAN.replace("\n0", "\nROOT/images/0"),
        CLEAN.replace("\n0", "\nC:\\Users\\me\\images\\0"),
        CLEAN + "0000.png,a\n",
    ],
)
def test_variants_equal_the_clean_table(table, text):
    assert contents(table(text)) == contents(table(CLEAN))


def test_utf16_and_a_folder_that_holds_the_table(table, tmp_path):
    archive = lambda: shutil.make_archive(tmp_path.parent / "table", "zip", tmp_path)  # noqa: E731
    assert (
        contents(table(CLEAN, "utf-16"))
        == contents(table(CLEAN))
        == contents(read(tmp_path))
        == contents(read(archive()))
    )


@pytest.mark.parametrize("pair", [("None", "NA"), ("01", "1"), ("A", "a")])
def test_labels_are_text(table, pair):
    assert table(CLEAN.replace(",a", f",{pair[0]}").replace(",b", f",{pair[1]}")).classes == sorted(pair)


def test_slips_of_typing_make_no_new_class(table):
    tidy = CLEAN.replace(",a", ",black tea")
    untidy = tidy.replace("black tea", "black\xa0tea", 1).replace("black tea", "Black  Tea\u200b", 1)
    assert contents(table(untidy)) == contents(table(tidy))


def test_decomposed_file_names_are_found(table, tmp_path):
    put(tmp_path, unicodedata.normalize("NFD", "images/café.png"))
    assert sum(table(CLEAN + "café.png,a\n").counts.values()) == 11


def test_what_is_left_out_is_named(table):
    left_out = reasons(table(CLEAN.replace("0001.png,b", "0001.png,").replace("0002", "gone") + "0003.png,a\n"))
    assert {path: reason.split()[0] for path, reason in left_out.items()} == {
        "images/0001.png": "has",
        "gone.png": "listed",
        "images/0002.png": "not",
        "images/0003.png": "has",
    }


def test_a_split_column_is_obeyed(shapes, tmp_path):
    files = sorted(shapes.rglob("*.png"))
    for number, file in enumerate(files):
        shutil.copy(file, tmp_path / f"{number}.png")
    rows = "".join(f"0,{n}.png,{file.parent.name},x,{file.parts[-3]}\n" for n, file in enumerate(files))
    (tmp_path / "cards.csv").write_text("class index,filepaths,labels,card type,data set\n" + rows)
    assert contents(read(tmp_path / "cards.csv")) == contents(read(shapes))


def test_split_folders_count_where_the_table_is_silent(shapes, tmp_path):
    copy = shutil.copytree(shapes, tmp_path / "copy")
    rows = "".join(f"{file.relative_to(copy)},{file.parent.name}\n" for file in copy.rglob("*.png"))
    (copy / "labels.csv").write_text("path,class\n" + rows)
    assert contents(read(copy / "labels.csv")) == contents(read(shapes))


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        (CLEAN.replace("label", "label,class"), "utf-8", "--label-column"),
        (CLEAN.replace("file,label", "bild,art").replace(".png", ""), "utf-8", "--file-column"),
        (CLEAN.replace(",a", ",café"), "cp1252", "UTF-8"),
        (CLEAN.replace("0004.png,a", '0004.png,"a'), "utf-8", "quotes"),
        (CLEAN.replace("0004.png,a", "0004.png,a,b"), "utf-8", "quotes"),
        (CLEAN.replace("label", "label,split").replace(",a", ",a,train").replace(",b", ",b,tset"), "utf-8", "tset"),
    ],
)
def test_an_ambiguous_table_is_refused(table, text, encoding, cause):
    with pytest.raises(CardfastError, match=cause):
        table(text, encoding)


def test_columns_can_be_chosen(table):
    chosen = table(CLEAN.replace("file,label", "Bild,Art"), file_column="bild", label_column="art")
    assert contents(chosen) == contents(table(CLEAN))

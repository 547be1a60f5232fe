"""Lists of files are held as arrays. They must mean what plain lists would, and stay small."""

import gc
import json
import shutil
import tracemalloc

import pytest
from hypothesis import given, strategies as st

import cardfast
from cardfast.data.names import Names, positions
from cardfast.runs import split_file
from cardfast.training.state import Progress
from pictures import encoded, picture

AWKWARD = st.text(st.sampled_from(['"', "\\", "[", "]", ",", " ", "\r", "\n", "\0", "é", "🂡", "\udce9", "1"]))


@given(st.lists(AWKWARD, min_size=2, max_size=9), st.integers(0, 2**64 - 1))
def test_the_split_file_is_plain_json_and_comes_back_whole(tmp_path_factory, names, digest):
    rows = {"train": [[name, 1, digest, 7] for name in names[1:]], "valid": [[names[0], 0, 2**64 - 1, digest]]}
    path = tmp_path_factory.mktemp("run") / "split.json"
    path.write_text(json.dumps(rows, indent=2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(split_file, "_ROWS_AT_ONCE", 3)
        split_file.write_split_file(path, split_file.read_split_file(path, "data", ["a", "b"]))
    assert path.read_text() == json.dumps(rows)


@given(st.lists(AWKWARD, unique=True), st.lists(AWKWARD))
def test_names_are_found_as_in_a_list(among, others):
    wanted = others + among[::2]
    expected = [among.index(name) if name in among else -1 for name in wanted]
    assert positions(Names.of(wanted).hashes(), Names.of(among).hashes()).tolist() == expected


def test_a_cut_short_split_file_is_damaged(run, tmp_path, cli):
    copy = shutil.copytree(run.path, tmp_path / "run")
    (copy / "split.json").write_bytes((copy / "split.json").read_bytes()[:-100])
    assert cli("report", copy).refused("split.json", "damaged")


def test_training_holds_little_for_each_file(tmp_path, monkeypatch):
    def held_while_training(count):
        for number in range(count):
            (folder := tmp_path / str(count) / str(number % 2)).mkdir(parents=True, exist_ok=True)
            (folder / f"{number}.bmp").write_bytes(encoded(picture(number % 2, number, (8, 8)), "BMP"))
        held = []

        def measure(*_):
            gc.collect()  # which also empties Python's lists of spare objects
            held.append(tracemalloc.get_traced_memory()[0])

        monkeypatch.setattr(Progress, "after_step", measure)
        tracemalloc.start()
        try:
            cardfast.train(folder.parent, "mlp", epochs=1, bs=256, report=False)
        finally:
            tracemalloc.stop()
        return held[0]

    held_while_training(20)  # imports
    assert (held_while_training(2200) - held_while_training(200)) / 2000 < 200

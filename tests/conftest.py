import json
import os
import tempfile

import pytest
from hypothesis import settings

import cardfast
from cardfast.cli import main
from pictures import make_folder

if "CARDFAST_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    os.environ["CARDFAST_CACHE"] = _cache.name

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """Three classes in three splits. No test changes it."""
    return make_folder(tmp_path_factory.mktemp("data") / "shapes", {"train": 15, "valid": 5, "test": 5})


@pytest.fixture(scope="session")
def run(shapes, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return cardfast.train(shapes, "cnn", channels=(8, 16), epochs=12, bs=8, out=out, report=False)


@pytest.fixture(scope="session")
def onnx_file(run, tmp_path_factory):
    return cardfast.export(run, tmp_path_factory.mktemp("export") / "shapes.onnx").path


class Result:
    def __init__(self, status, out, err):
        self.status, self.out, self.err = status, out, err

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def refused(self, *words):
        """Exit status 2, nothing on standard output, and a last line that holds each of `words`."""
        last = self.err.splitlines()[-1]
        return self.status == 2 and not self.out and last.startswith("cardfast: ") and all(w in last for w in words)


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return call

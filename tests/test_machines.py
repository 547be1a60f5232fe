"""Windows, containers and killed processes, as far as they can be imitated here."""

import asyncio
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import httpx
import loky
import psutil
import pytest
import torch

import cardfast
from cardfast import CardfastError, Recipe
from cardfast.errors import quoted
from cardfast.serving import server
from cardfast.training import device, distributed
from pictures import contents, encoded, make_folder, picture, put, read


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs the list of mapped files")
def test_the_cache_under_the_rules_of_windows(tmp_path, monkeypatch):
    def refusing_mapped(real):
        def call(*paths):
            if any(str(path) in Path("/proc/self/maps").read_text() for path in paths):
                raise PermissionError(13, "The file is being used by another process")
            return real(*paths)

        return call

    monkeypatch.setenv("CARDFAST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(os, "replace", refusing_mapped(os.replace))
    monkeypatch.setattr(os, "unlink", refusing_mapped(os.unlink))
    data = make_folder(tmp_path / "data")
    still_open = read(data)
    before = contents(still_open)
    [file] = (tmp_path / "cache/pixels").glob("*.pixels")
    with file.open("r+b") as damaged:
        damaged.write(b"????")
    assert contents(read(data)) == before
    del still_open
    read(put(data, "bar/new.png"))
    assert len(list((tmp_path / "cache/pixels").glob("*.pixels"))) == 1


def test_hints_are_quoted_for_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert (quoted(r"runs\cards-1"), quoted(r"my runs\1")) == (r"runs\cards-1", r'"my runs\1"')


def test_a_pickle_holds_no_path_of_one_system(run):
    with zipfile.ZipFile(cardfast.export(run, "model.pkl", format="fastai").path) as archive:
        content = next(archive.read(name) for name in archive.namelist() if name.endswith("data.pkl"))
    assert b"pathlib" in content and b"PosixPath" not in content and b"WindowsPath" not in content


def test_torch_keeps_to_a_containers_quota(monkeypatch):
    threads = []
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(loky, "cpu_count", lambda: 3)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", threads.append)
    with device.torch_settings():
        assert threads == [3]
    assert threads == [3, 64]


def test_several_processes_on_a_mac_use_the_cpu(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda _: None)
    assert distributed.join(Recipe()).device == "cpu"
    with pytest.raises(CardfastError, match="cannot share mps"):
        distributed.join(Recipe(device="mps"))


WORKERS = """
import sys, time
from cardfast.data.parallel import ordered_map
try:
    for number, _ in enumerate(ordered_map(time.sleep, [0.05] * 2000, processes=True)):
        print(number, flush=True)
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.mark.parametrize("stop", [lambda pid: os.kill(pid, signal.SIGKILL), lambda pid: os.killpg(pid, signal.SIGINT)])
def test_workers_end_with_their_parent(stop):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WORKERS], text=True, start_new_session=True, **pipes) as parent:
        parent.stdout.readline()
        children = psutil.Process(parent.pid).children()
        stop(parent.pid)
        errors = parent.communicate(timeout=8)[1]  # which returns once every child has closed the pipes too
    assert len(children) > 1 and "Traceback" not in errors


@pytest.fixture
def serve_while(onnx_file, monkeypatch):
    """Call `cardfast.serve` from inside an event loop, as a notebook does, until `client(port)` returns."""

    def serve(client):
        results = []

        def use_then_interrupt(port):
            try:
                results.append(client(port))
            finally:
                os.kill(os.getpid(), signal.SIGUSR1)

        async def cell():
            cardfast.serve(onnx_file, port=0)

        def start(line):
            threading.Thread(target=use_then_interrupt, args=[int(re.search(r":(\d+)", line)[1])]).start()

        monkeypatch.setattr("cardfast.serving.listening.note", start)
        before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            asyncio.run(cell())
        signal.signal(signal.SIGUSR1, before)
        return results[0]

    return serve


def post(port, **options):
    return httpx.post(f"http://127.0.0.1:{port}/predict", trust_env=False, **options)


def stalled(port, sent):
    connection = socket.create_connection(("127.0.0.1", port), timeout=20)
    connection.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999\r\n\r\n" + bytes(sent))
    return connection


def test_a_form_is_answered_as_a_body_is(serve_while):
    image = encoded(picture(1))
    ways = [
        {"content": image},
        {"files": {"file": image}},
        {"content": b"x", "headers": {"content-type": "multipart/x"}},
    ]
    body, form, broken = serve_while(lambda port: [post(port, **way) for way in ways])
    assert body.json() == form.json() and body.json()["label"] == "disc"
    assert broken.status_code == 400 and broken.json()["error"]


def test_stalled_uploads_are_bounded_in_time_and_memory(serve_while, monkeypatch):
    def client(port):
        with stalled(port, 9000) as connection:
            httpx.get(f"http://127.0.0.1:{port}", trust_env=False)  # by whose answer those bytes have been taken in
            busy = post(port, content=encoded(picture()))
            return busy, connection.recv(999), post(port, content=encoded(picture())), stalled(port, 1)

    monkeypatch.setattr(server, "MAX_HELD_BYTES", 10_000)
    monkeypatch.setattr(server, "STALL_SECONDS", 2)
    busy, timed_out, afterwards, left_open = serve_while(client)
    left_open.close()
    assert busy.status_code == 503 and "busy" in busy.json()["error"]
    assert b" 408 " in timed_out and afterwards.status_code == 200

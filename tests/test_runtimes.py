"""One export, in ONNX Runtime, OpenVINO and OpenCV."""

import sys

import cv2
import numpy as np
import onnxruntime
import pytest

import cardfast
from pictures import picture

sys.modules["openvino_telemetry"] = None  # which would report its import to Intel
import openvino  # noqa: E402

TINY = {"model": "cnn", "channels": (4, 8), "size": 16, "epochs": 3, "bs": 8}
MODELS = {
    "cnn": {},
    "grey": {"grey": True, "model": "mlp", "channels": None},
    "padded": {"resize": "pad", "size": (16, 24)},
    "reflected": {"resize": "pad", "pad_mode": "reflection"},
    "cropped": {"resize": "crop", "turns": True},
    "mobile": {"model": "test_efficientnet", "pretrained": False, "channels": None, "size": 32},
    "vit": {"model": "test_vit", "pretrained": False, "channels": None, "size": 32, "epochs": 1},
    "finder": {"find": True, "size": 32},
}


def in_openvino(path):
    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda pixels: model(pixels)["probabilities"]


def in_opencv(path):
    network = cv2.dnn.readNetFromONNX(path)

    def run(pixels):
        network.setInput(pixels, "pixels")
        return network.forward("probabilities")

    return run


@pytest.mark.parametrize("name", MODELS)
def test_every_runtime_agrees(shapes, name):
    run = cardfast.train(shapes, report=False, **TINY | MODELS[name])
    for options in ({}, {"int8": True}, {"resize": False}):
        path = cardfast.export(run, "model.onnx", **options).path
        session, sides = onnxruntime.InferenceSession(path), cardfast.Predictor(path).preprocessing.sides
        shapes_given = [(1, *sides)]
        if options.get("resize", True):
            shapes_given = [(1, 131, 207), (1, *sides), (3, 90, 61), (2, 7, 9), (2, *sides)]
        else:
            assert session.get_inputs()[0].shape == [1, *sides, 3]
        runtimes = in_openvino(path), in_opencv(path)
        for count, height, width in shapes_given:
            pixels = np.stack([np.asarray(picture(kind, size=(width, height))) for kind in range(count)])
            [expected] = session.run(["probabilities"], {"pixels": pixels})
            for runtime in runtimes:
                assert runtime(pixels) == pytest.approx(expected, abs=2e-3), (runtime, options, pixels.shape)


def test_a_graph_of_fixed_size_predicts_and_evaluates(run, shapes, cli):
    assert cli("export", run.path, "--no-resize", "-o", "fixed.onnx", "--json").json["resize_difference"] is None
    ours, exported = (cardfast.predict(subject, shapes / "test") for subject in (run, "fixed.onnx"))
    assert [a.confidence for a in ours] == pytest.approx([a.confidence for a in exported], abs=1e-4)
    assert cli("export", run.path, "--no-resize", "--format", "web").refused("no-resize", "web")

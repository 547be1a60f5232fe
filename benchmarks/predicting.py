"""Export, prediction, "not sure" and the server, for a run on the cards. Run it on an idle machine.

usage: predicting.py RUN CARDS [FOLDER OF OTHER IMAGES]...
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_sample_images
from timing import cardfast, python, serving, show

from cardfast import Predictor

run, cards, *others = (Path(argument).resolve() for argument in sys.argv[1:])
STOCK = f"""
from fastai.vision.all import *
dls = ImageDataLoaders.from_folder({str(cards)!r}, bs=32, item_tfms=Resize(128))
vision_learner(dls, "efficientnet_b0").export(sys.argv[1])
"""
LOAD = "from fastai.vision.all import *; learn = load_learner(sys.argv[1]); "
ONE = LOAD + "learn.predict(sys.argv[2])"
MANY = LOAD + "learn.get_preds(dl=learn.dls.test_dl(get_image_files(sys.argv[2])))"

with tempfile.TemporaryDirectory() as scratch:
    stock, model, small, folder = (Path(scratch, name) for name in ("stock.pkl", "model.onnx", "int8.onnx", "files"))
    for path, options in ((model, ()), (small, ("--int8",))):
        done = cardfast("export", run, "-o", path, *options, cache=scratch)
        show(
            "export", seconds=done.seconds, file_megabytes=path.stat().st_size / 1e6, **done.json | {"path": path.name}
        )
    done = cardfast("eval", run, cache=scratch)
    show(
        "eval",
        seconds=done.seconds,
        **{key: done.json[key] for key in ("accuracy", "calibration_error", "without_leaks")},
    )

    folder.mkdir()
    for number, file in enumerate(sorted(cards.glob("train/*/*.jpg"))[::3][:2000]):
        (folder / f"{number}.jpg").symlink_to(file)
    python("-c", STOCK, stock)
    for work, code, images, tries in (("first answer", ONE, folder / "0.jpg", 3), ("2,000 files", MANY, folder, 1)):
        theirs = min(python("-c", code, stock, images).seconds for _ in range(tries))
        for path in (model, small):
            ours = min(cardfast("predict", path, images).seconds for _ in range(tries))
            show(work, model=path.name, seconds=ours, fastai_seconds=theirs, ratio=theirs / ours)

    predictor, rng = Predictor(model), np.random.default_rng(1)
    corners = [(side, rng.integers(427 - side), rng.integers(640 - side)) for side in (150, 300, 400) * 16]
    kinds = {
        "test cards": cards / "test",
        "blanks": [np.full((64, 64, 3), colour, np.uint8) for colour in (0, 255, *rng.integers(0, 256, (48, 3)))],
        "noise": [rng.integers(0, 256, (side, side, 3), np.uint8) for side in (4, 16, 64, 128, 224) * 10],
        "photo crops": [
            own[y : y + side, x : x + side] for own in load_sample_images().images for side, y, x in corners
        ],
    } | {str(Path(*other.parts[-2:])): sorted(other.rglob("*.*"))[::20] for other in others}
    for kind, images in kinds.items():
        answers = predictor.predict(images)
        show("not sure", kind=kind, images=len(answers), share=float(np.mean([not answer.sure for answer in answers])))

    uploads = [(folder / f"{number}.jpg").read_bytes()[: 999 if number % 10 == 0 else None] for number in range(1000)]
    replies, seconds = serving(uploads, "-m", "cardfast", "serve", model, "--port", 0)
    wrong = sum(
        reply.get("label", "") != own.label for reply, own in zip(replies, predictor.predict(uploads), strict=True)
    )
    show("server, 16 clients", requests=len(replies), wrong=wrong, per_second=len(replies) / seconds)

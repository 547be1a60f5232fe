"""fastai's own notebooks, as they are and with their Learner's line changed. Prints one JSON line.

usage: course.py flowers|posters fastai|cardfast DATA [SEED]

`flowers` is the course's first notebook, on a folder of classes. `posters` is the multi-label part of fastai's vision
tutorial, on the folder that holds Images and train.csv; every fifth poster is kept back as a test.
"""

import ast
import json
import sys
import time
from pathlib import Path

began = time.perf_counter()
job, library, data = sys.argv[1], sys.argv[2], Path(sys.argv[3])
seed = int(sys.argv[4]) if len(sys.argv) > 4 else 0


def flowers():
    from fastai.vision import all as fastai

    import cardfast

    fastai.set_seed(seed)
    dls = fastai.DataBlock(
        blocks=(fastai.ImageBlock, fastai.CategoryBlock),
        get_items=fastai.get_image_files,
        splitter=fastai.RandomSplitter(valid_pct=0.2, seed=42),
        get_y=fastai.parent_label,
        item_tfms=[fastai.Resize(192, method="squish")],
    ).dataloaders(data, bs=32)
    if library == "fastai":
        learn = fastai.vision_learner(dls, "resnet18.tv_in1k", metrics=fastai.error_rate)
    else:
        learn = cardfast.learner(dls, metrics=fastai.error_rate, seed=seed)
    with learn.no_bar(), learn.no_logging():
        learn.fine_tune(3)
        seconds = time.perf_counter() - began
        return {"seconds": seconds, "accuracy": 1 - learn.validate()[1]}, learn


def poster_tables():
    import pandas as pd

    table = pd.read_csv(data / "train.csv", usecols=["Id", "Genre"]).drop_duplicates("Id")
    table["Id"] = "Images/" + table["Id"] + ".jpg"
    table = table[[(data / name).exists() for name in table["Id"]]].reset_index(drop=True)
    return table[table.index % 5 > 0], table[table.index % 5 == 0]


def mean_average_precision(test, classes, scores):
    import numpy as np
    from sklearn.metrics import average_precision_score

    truth = np.array([[name in ast.literal_eval(cell) for name in classes] for cell in test["Genre"]])
    present = truth.any(0)
    return average_precision_score(truth[:, present], np.asarray(scores)[:, present])


def posters_with_fastai():
    from fastai.vision import all as fastai

    fastai.set_seed(seed)
    train, test = poster_tables()
    vocab = sorted({name for cell in train["Genre"] for name in ast.literal_eval(cell)})
    dls = fastai.DataBlock(
        blocks=(fastai.ImageBlock, fastai.MultiCategoryBlock(vocab=vocab)),
        splitter=fastai.RandomSplitter(seed=seed),
        get_x=lambda row: data / row["Id"],
        get_y=lambda row: ast.literal_eval(row["Genre"]),
        item_tfms=fastai.Resize(460),
        batch_tfms=fastai.aug_transforms(size=224),
    ).dataloaders(train)
    learn = fastai.vision_learner(dls, "resnet18.tv_in1k")
    with learn.no_bar(), learn.no_logging():
        learn.fine_tune(2, 3e-2)
        seconds = time.perf_counter() - began
        scores, _ = learn.get_preds(dl=dls.test_dl(test))
    return {"seconds": seconds, "mean_average_precision": mean_average_precision(test, vocab, scores)}, learn


def posters_with_cardfast():
    import tempfile

    import cardfast

    train, test = poster_tables()
    run = cardfast.train(data, labels=train, label_column="Genre", seed=seed, out=tempfile.mkdtemp())
    seconds = time.perf_counter() - began
    answers = cardfast.predict(run, [data / name for name in test["Id"]], top=len(run.classes))
    scores = [[dict(answer.top)[name] for name in run.classes] for answer in answers]
    return {"seconds": seconds, "mean_average_precision": mean_average_precision(test, run.classes, scores)}, run


if __name__ == "__main__":
    work = flowers if job == "flowers" else posters_with_fastai if library == "fastai" else posters_with_cardfast
    figures, _ = work()
    print(json.dumps({"job": job, "library": library, "seed": seed} | {k: round(v, 4) for k, v in figures.items()}))

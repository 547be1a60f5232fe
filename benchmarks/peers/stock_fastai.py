"""Stock fastai, as its own tutorial uses it.

usage: stock_fastai.py cards|mnist|cifar10 DATA [EPOCHS] [MODEL] [SIZE]

`cards` takes any train, valid and test folders. After fastai's own table, it prints the test accuracy as JSON.
"""

import json
import sys
from pathlib import Path

from fastai.vision import all as fastai
from torch import nn

task, root, *given = sys.argv[1:]
epochs, model, size = [*given, *["5", "efficientnet_b0", "128"][len(given) :]]
fastai.set_seed(0)
if task == "cards":
    dls = fastai.ImageDataLoaders.from_folder(root, bs=32, item_tfms=fastai.Resize(int(size)))
    learn = fastai.vision_learner(dls, model, metrics=fastai.accuracy)
    with learn.no_bar():
        learn.fine_tune(int(epochs) - 1)  # after one frozen epoch
    test = dls.test_dl(fastai.get_image_files(Path(root, "test")), with_labels=True)
else:
    is_mnist = task == "mnist"
    block = fastai.DataBlock(
        (fastai.ImageBlock(fastai.PILImageBW if is_mnist else fastai.PILImage), fastai.CategoryBlock),
        get_items=fastai.get_image_files,
        splitter=fastai.GrandparentSplitter("train", "test"),
        get_y=fastai.parent_label,
    )
    dls = block.dataloaders(root, bs=128 if is_mnist else 256)
    first = [nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128)] if is_mnist else [nn.Linear(3072, 128)]
    learn = fastai.Learner(
        dls, nn.Sequential(nn.Flatten(), *first, nn.ReLU(), nn.Linear(128, 10)), metrics=fastai.accuracy
    )
    with learn.no_bar():
        learn.fit(int(epochs), 1e-3)
    test = dls.valid
with learn.no_bar():
    print(json.dumps({"test": learn.validate(dl=test)[1]}))

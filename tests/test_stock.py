"""A fastai user's own Learners and DataLoaders, and their habits."""

import random
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from fastai.vision import all as fa
from PIL import Image
from torch import nn

import cardfast
from pictures import CLASSES, picture


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """JPEGs of many shapes, named as in the pets of fastai's course. Some are on their side by EXIF."""
    folder, rng = tmp_path_factory.mktemp("photos"), random.Random(0)
    for number in range(72):
        exif = Image.Exif()
        exif[274] = 6 if number % 4 == 0 else 1
        image = picture(number % 3, number, (rng.randint(60, 200), rng.randint(60, 200)))
        image.save(folder / f"{CLASSES[number % 3]}_{number}.jpg", exif=exif)
    return folder


def loaders(photos, item_tfms=None, batch_tfms=None, image=fa.PILImage, **options):
    block = fa.DataBlock(
        blocks=(fa.ImageBlock(image), fa.CategoryBlock),
        get_items=fa.get_image_files,
        get_y=fa.using_attr(fa.RegexLabeller(r"(.+)_\d+.jpg$"), "name"),
        splitter=fa.RandomSplitter(0.25, seed=0),
        item_tfms=item_tfms or fa.Resize(24),
        batch_tfms=batch_tfms,
    )
    return block.dataloaders(photos, **{"bs": 8, "num_workers": 0, "device": "cpu"} | options)


def small_network(channels=3, outputs=3):
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(channels, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, outputs)
    )


def fitted(dls, network=None, **options):
    learn = fa.Learner(dls, network or small_network(), **options)
    learn.fit(3, 0.05)
    return learn


PIPELINES = {
    "crop": lambda: {"batch_tfms": fa.Normalize.from_stats(*fa.imagenet_stats, cuda=False)},
    "squish": lambda: {"item_tfms": fa.Resize((16, 40), "squish"), "batch_tfms": fa.aug_transforms()},
    "pad": lambda: {"item_tfms": fa.Resize(24, "pad")},
    "random crop": lambda: {"item_tfms": [fa.RandomResizedCrop((20, 28), min_scale=0.5), fa.FlipItem()]},
    "presizing": lambda: {"item_tfms": fa.Resize(46), "batch_tfms": fa.aug_transforms(size=22, min_scale=0.75)},
    "grey": lambda: {"image": fa.PILImageBW, "batch_tfms": fa.Normalize()},
}


@pytest.mark.parametrize("name", PIPELINES)
def test_an_export_gives_the_learners_own_answers(photos, name):
    learn = fitted(loaders(photos, **PIPELINES[name]()), small_network(1 if name == "grey" else 3))
    done = cardfast.export(learn, "model.onnx")
    assert done.agreed == done.checked == 18 and "get_preds" in done.checked_on
    theirs = learn.get_preds()[0].log()
    answers = cardfast.Predictor("model.onnx").predict(list(learn.dls.valid.items))
    ours = torch.tensor([[dict(answer.top)[name] for name in learn.dls.vocab] for answer in answers]).log()
    ours, theirs = (each - each.mean(1, keepdim=True) for each in (ours, theirs))
    assert torch.allclose(ours * theirs.norm() / ours.norm(), theirs, atol=1e-3)  # the same but for the temperature


@pytest.mark.parametrize("arch", [fa.resnet18, "test_resnet"])
def test_a_vision_learner_is_saved_without_code(photos, cli, arch):
    dls = loaders(photos, fa.Resize(40), fa.aug_transforms(size=32))
    learn = fa.vision_learner(dls, arch, pretrained=False, metrics=fa.error_rate)
    learn.fit(1)
    recorded = list(learn.recorder.values)
    run = cardfast.save_run(learn, "run")
    assert learn.recorder.values == recorded and run.history[0].valid_accuracy == 1 - recorded[0][2]
    assert {path.suffix for path in run.path.glob("[a-z]*")} == {".json", ".toml", ".safetensors"}
    assert cli("eval", "run", "--json").json["accuracy"] == pytest.approx(1 - learn.validate()[1])
    assert cli("export", "run", "--json").json["agreed"] == 18
    assert cardfast.load_run(run).validate()[1] == pytest.approx(cardfast.evaluate(learn).accuracy)


def test_another_model_is_asked_for_again(photos):
    learn = fa.vision_learner(loaders(photos), "test_resnet", pretrained=False, y_range=(-1, 1))
    run = cardfast.save_run(learn, "run")
    with pytest.raises(cardfast.CardfastError, match="holds no code"):
        cardfast.evaluate(run)
    assert cardfast.evaluate(run, model=learn.model).accuracy == cardfast.evaluate(learn).accuracy


def test_reports_and_plots_take_a_stock_learner(photos):
    learn = fitted(loaders(photos, batch_tfms=fa.aug_transforms()))
    weights = [weight.clone() for weight in learn.model.parameters()]
    assert "valid accuracy" in cardfast.report(learn).read_text()
    for name in dir(cardfast):
        assert not name.startswith("plot_") or getattr(cardfast, name)(learn)._repr_png_()
    assert all(map(torch.equal, weights, learn.model.parameters()))


def test_a_stock_learner_on_cardfasts_loaders(shapes):
    learn = fitted(cardfast.dataloaders(shapes, size=24, bs=8, device="cpu"), metrics=fa.accuracy)
    assert cardfast.export(learn, "model.onnx").accuracy == pytest.approx(learn.validate()[1])


class Invert(fa.Transform):
    order = 50

    def encodes(self, images: fa.TensorImage):
        return 1 - images


class Darken(fa.Callback):
    def before_batch(self):
        self.learn.xb = (self.xb[0] / 4,)


def test_what_cannot_be_carried_over_is_named(photos):
    bicubic = fa.Resize(24, resamples=(Image.Resampling.BICUBIC, 0))
    for options, name in (({"batch_tfms": Invert()}, "Invert"), ({"item_tfms": bicubic}, "Resize")):
        with pytest.raises(cardfast.CardfastError, match=f"^{name} acts"):
            cardfast.export(fitted(loaders(photos, **options)), "model.onnx")
    with pytest.raises(cardfast.CheckFailed, match="A callback"):
        cardfast.export(fitted(loaders(photos), cbs=Darken()), "model.onnx")
    assert not Path("model.onnx").exists()
    blocks = (fa.ImageBlock, fa.RegressionBlock)
    sizes = fa.DataBlock(
        blocks, get_items=fa.get_image_files, get_y=lambda path: len(path.name), item_tfms=fa.Resize(8)
    )
    with pytest.raises(cardfast.CardfastError, match="CategoryBlock"):
        cardfast.learner(sizes.dataloaders(photos), "mlp")


def test_stock_loaders_keep_their_files_labels_and_split(photos):
    dls = loaders(photos, fa.Resize(46), fa.aug_transforms(size=(20, 24), min_scale=0.75))
    learn = cardfast.learner(dls, "cnn", channels=(8, 16))
    for ours, theirs in zip(learn.dls.loaders, dls.loaders):
        assert sorted(map(str, ours.items)) == sorted(map(str, theirs.items))
    assert (learn.recipe.sides, learn.recipe.resize, learn.recipe.crop, learn.recipe.bs) == ((20, 24), "crop", 0.25, 8)
    learn.fine_tune(12)
    result = cardfast.evaluate(learn)
    assert [result.label_text(row) for row in range(18)] == [Path(path).name.split("_")[0] for path in result.paths]
    assert result.accuracy > 0.6
    assert cardfast.export(cardfast.save_run(learn, "run")).agreed == 18
    assert cardfast.compare(dls, "cnn", epochs=1).identical


def test_the_old_loaders_cannot_normalise_twice(photos):
    dls = loaders(photos, batch_tfms=fa.Normalize.from_stats(*fa.imagenet_stats, cuda=False))
    learn = cardfast.learner(dls, "mlp")
    with pytest.raises(cardfast.CardfastError, match="learn.dls"):
        learn.get_preds(dl=dls.test_dl(dls.valid.items))


def test_a_torchvision_function_names_the_model(photos):
    learn = cardfast.learner(loaders(photos), fa.resnet18, pretrained=False)
    assert learn.recipe.model == "resnet18.tv_in1k"


def test_a_dataframe_with_several_labels(photos):
    names = sorted(path.name for path in photos.iterdir())
    tags = [name.split("_")[0] + (" round" if name[0] != "b" else "") for name in names]
    frame = pd.DataFrame({"name": names, "tags": tags})
    dls = fa.ImageDataLoaders.from_df(
        frame, photos, label_delim=" ", item_tfms=fa.Resize(24), bs=8, seed=0, num_workers=0
    )
    stock = fitted(dls, small_network(outputs=4), metrics=fa.APScoreMulti())
    assert cardfast.export(stock, "model.onnx").accuracy == pytest.approx(stock.validate()[1], abs=1e-3)
    learn = cardfast.learner(dls, "cnn", metrics=fa.APScoreMulti())
    learn.fine_tune(3)
    assert list(learn.dls.vocab) == ["bar", "disc", "ring", "round"]
    assert cardfast.evaluate(learn).mean_average_precision == pytest.approx(learn.validate()[1], abs=1e-3)


def test_interpretation_works_beside_any_metric(shapes):
    learn = cardfast.learner(cardfast.dataloaders(shapes), "mlp", metrics=[fa.RocAuc(), fa.F1Score(average="macro")])
    learn.fine_tune(2)
    interpretation = fa.ClassificationInterpretation.from_learner(learn)
    interpretation.plot_top_losses(2)
    assert interpretation.confusion_matrix().sum() == 15 and len(learn.validate()) == 3


def test_the_cleaner_lists_files_that_the_course_can_move(photos, tmp_path, monkeypatch):
    from fastai.vision.widgets import ImageClassifierCleaner

    monkeypatch.setattr("builtins.display", repr, raising=False)  # which IPython supplies
    copy = Path(shutil.copytree(photos, tmp_path / "photos"))
    learn = cardfast.learner(loaders(copy), "mlp")
    learn.fine_tune(1)
    cleaner = ImageClassifierCleaner(learn)
    assert {file.name.split("_")[0] for file in cleaner.fns} == {"bar"}
    cleaner.fns[0].unlink()
    assert len(list(copy.iterdir())) == 71


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("opt_func", [None, fa.Adam, fa.ranger, torch.optim.AdamW])
def test_half_precision_and_other_optimizers_learn(opt_func):
    learn = cardfast.learner(cardfast.dataloaders("digits"), "mlp", opt_func=opt_func).to_fp16()
    learn.fine_tune(3)
    assert cardfast.evaluate(learn).accuracy > 0.7
    assert ("the optimizer" in " ".join(learn.departures())) == (opt_func is not None)
    assert np.isfinite(learn.to_fp32().validate()[0])

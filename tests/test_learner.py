"""A fastai user's habits."""

import io

import pytest
import torch
from fastai.vision import all as fastai
from matplotlib import pyplot
from PIL import Image
from torchvision import transforms
from torchvision.datasets import ImageFolder

import cardfast
from cardfast import CardfastError
from cardfast.fastai_loop.callbacks import AccumulateBatches, ResumableScheduler, SeedSteps, StopEarly, TrackState
from cardfast.training.state import TrainState
from pictures import CLASSES, encoded, read

SMALL = {"channels": (8, 16), "bs": 8}


@pytest.fixture
def learn(run):
    yield cardfast.load_run(run)
    pyplot.close("all")


def test_fine_tune_gives_the_weights_of_the_cli(shapes, run):
    learn = cardfast.learner(cardfast.dataloaders(shapes), "cnn", **SMALL)
    learn.dls.one_batch(), learn.validate(), torch.rand(3)
    learn.fine_tune(12)
    assert isinstance(learn, fastai.Learner) and cardfast.save_run(learn, "run").weights_sha256 == run.weights_sha256
    assert learn.recorder.metric_names == ["epoch", "train_loss", "valid_loss", "accuracy", "train_accuracy", "time"]
    last = run.history[-1]
    assert list(learn.recorder.values[-1]) == pytest.approx(
        [last.train_loss, last.valid_loss, last.valid_accuracy, last.train_accuracy]
    )


def test_the_fastai_recipe_has_fastais_rates(shapes):
    class Rates(fastai.Callback):
        def after_step(self):
            seen.append([value for hypers in fastai.get_hypers(self.opt) for value in (hypers["lr"], hypers["mom"])])

    found = []
    for fine_tune in (fastai.Learner.fine_tune, lambda learn, epochs: learn.fine_tune(epochs)):
        seen = []
        fine_tune(cardfast.learner(cardfast.dataloaders(shapes), "cnn", recipe="fastai", cbs=Rates, **SMALL), 2)
        found.append(torch.tensor(seen, dtype=torch.float64))
    torch.testing.assert_close(*found, rtol=1e-4, atol=0)


def test_fitting_habits(learn):
    learn.lr_find(num_it=20, show_plot=False)
    assert len(learn.job.history) == 12
    learn.freeze()
    body, head = learn.model.network[0].weight.clone(), learn.model.head.weight.clone()
    learn.fit_one_cycle(1, 1e-3, cbs=[fastai.MixUp(), fastai.SaveModelCallback()])
    assert torch.equal(body, learn.model.network[0].weight) and not torch.equal(head, learn.model.head.weight)
    learn.unfreeze()
    learn.fit(1, slice(1e-4, 1e-3))
    learn.fine_tune(1, base_lr=1e-4, freeze_epochs=1)
    assert not torch.equal(body, learn.model.network[0].weight) and len(learn.job.history) == 16


def test_predicting_habits(learn, shapes):
    files = sorted((shapes / "valid").rglob("*.png"))
    cached, labels = learn.get_preds()
    from_files, file_labels = learn.get_preds(dl=learn.dls.test_dl(files, with_labels=True))
    torch.testing.assert_close(cached, from_files)
    assert labels.tolist() == file_labels.tolist()
    for source in (
        files[0],
        str(files[0]),
        Image.open(files[0]),
        fastai.PILImage.create(files[0]),
        files[0].read_bytes(),
    ):
        label, _, probabilities = learn.predict(source)
        assert label == "bar" and torch.allclose(probabilities, cached[0], atol=1e-5)
    augmented = learn.tta(n=2)[0]
    assert not torch.equal(augmented, cached) and (augmented.argmax(1) == labels).float().mean() > 0.8
    assert not torch.equal(learn.tta(n=1)[0], learn.tta(n=1)[0])  # each round has its own augmentation
    assert learn.get_preds(0)[1].tolist() == [0] * 15 + [1] * 15 + [2] * 15


def test_looking_habits(learn):
    learn.dls.show_batch(max_n=4)
    assert {axis.get_title() for axis in pyplot.gcf().axes} <= set(CLASSES)
    learn.show_results(max_n=4)
    interpretation = fastai.ClassificationInterpretation.from_learner(learn)
    interpretation.plot_top_losses(4)
    assert interpretation.confusion_matrix().sum() == 15 and len(pyplot.get_fignums()) == 3
    assert "Total params" in learn.summary()


def test_export_and_load_learner_hold_no_data(learn, shapes):
    learn.export("learner.pkl")
    with open("learner.pkl", "rb") as file:
        assert str(shapes).encode() not in file.read()
    file = shapes / "test/ring/0.png"
    torch.testing.assert_close(fastai.load_learner("learner.pkl").predict(file)[2], learn.predict(file)[2])


def test_a_logger_gets_every_figure(learn, tmp_path):
    learn.fine_tune(1, cbs=fastai.CSVLogger(tmp_path / "history.csv"))
    names, figures = (line.split(",") for line in (tmp_path / "history.csv").read_text().splitlines())
    assert {"train_loss", "valid_loss", "accuracy"} <= set(names) and len(figures) == len(names)


def test_only_training_is_shuffled_and_augmented(shapes):
    dls = cardfast.dataloaders(shapes, model="cnn", bs=45)
    dls.train.do_item = dls.valid.do_item = None  # batches are cut whole, not item by item
    assert torch.equal(dls.valid.one_batch()[0], dls.valid.one_batch()[0])
    assert dls.train.one_batch()[1].tolist() != dls.train.one_batch()[1].tolist()


def test_a_changed_datablock_is_kept(shapes):
    block = cardfast.datablock(shapes, size=24)
    assert isinstance(block, fastai.DataBlock)
    block = block.new(batch_tfms=[*fastai.aug_transforms(), fastai.Normalize.from_stats(*fastai.imagenet_stats)])
    block.splitter = fastai.RandomSplitter(0.5, seed=1)
    learn = cardfast.learner(block.dataloaders(shapes, bs=5), "cnn", channels=(8,))
    learn.fine_tune(1)
    run = cardfast.save_run(learn, "run")
    assert run.counts == {"train": 30, "valid": 30, "test": 15} and run.recipe.bs == 5 and run.portable
    assert cardfast.load_model(run).mean.flatten().tolist() == pytest.approx(fastai.imagenet_stats[0])
    assert cardfast.evaluate(run, "valid").accuracy == pytest.approx(learn.validate()[1])


def test_a_users_labels_are_kept(shapes):
    block = cardfast.datablock(shapes, size=24)
    block.getters[1], block.type_tfms[1] = lambda item: str("bar" in item), fastai.L(fastai.Categorize())
    learn = cardfast.learner(block.dataloaders(shapes), "mlp")
    assert list(learn.dls.vocab) == ["False", "True"] and cardfast.evaluate(learn).labels.sum() == 5


def test_own_preprocessing_is_evaluated_but_never_exported(shapes):
    learn = cardfast.learner(cardfast.dataloaders(shapes, size=24, item_tfms=fastai.CropPad(16)), "mlp")
    learn.fine_tune(2)
    assert cardfast.evaluate(learn, "valid").accuracy == pytest.approx(learn.validate()[1])
    with pytest.raises(CardfastError, match="your own Dataset or transforms"):
        cardfast.export(learn, "model.onnx")


def test_a_loader_for_another_size_is_refused(shapes):
    dls = cardfast.dataloaders(shapes, size=32)
    with pytest.raises(CardfastError, match="learn.dls"):
        cardfast.learner(dls, "cnn", size=16).get_preds(dl=dls.valid)


def test_a_users_dataset_stays_live(shapes):
    calls = []
    steps = transforms.Compose([transforms.RandomRotation(5), transforms.ToTensor(), lambda x: calls.append(1) or x])
    datasets = {split: ImageFolder(shapes / split, steps) for split in ("train", "test")}
    learn = cardfast.learner(cardfast.dataloaders(datasets), "mlp")
    calls.clear()
    learn.fine_tune(8)
    assert len(calls) == 8 * 45 and list(learn.dls.vocab) == list(CLASSES)
    assert cardfast.evaluate(learn, "test").accuracy > 0.7
    assert [learn.predict(datasets["test"][index][0])[0] for index in (0, 5, 10)] == list(CLASSES)
    assert cardfast.load_model(cardfast.save_run(learn, "run"))(torch.zeros(1, 3, 24, 24)).shape == (1, 3)
    with pytest.raises(CardfastError, match="same transforms"):
        learn.predict(Image.open(io.BytesIO(encoded(Image.new("RGB", (24, 24))))))


def test_grey_data_stays_one_channel():
    learn = cardfast.learner(cardfast.dataloaders("digits"), "cnn")
    learn.dls.show_batch(max_n=2)
    learn.fine_tune(3)
    zero = Image.fromarray(read("digits").subset("test").pixels()[0, ..., 0])
    assert learn.dls.one_batch()[0].shape[1] == 1 and learn.predict(zero.convert("RGB"))[0] == "0"
    assert torch.equal(learn.predict(zero.convert("RGB"))[2], learn.predict(zero)[2])


def test_the_loop_is_fastais_own(learn):
    inherited = {name for name in vars(type(learn)) if hasattr(fastai.Learner, name) and not name.startswith("__")}
    assert inherited == {"fine_tune", "lr_find", "tta"}
    learn.fit(1)
    assert isinstance(learn.opt, torch.optim.Optimizer)


def test_the_callbacks_work_on_a_stock_learner(shapes):
    def train(bs, accumulate):
        torch.manual_seed(0)
        dls = fastai.ImageDataLoaders.from_folder(shapes, bs=bs, shuffle=False, num_workers=0, device="cpu")
        model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 24 * 24, 3))
        state = TrainState(model, torch.optim.SGD(model.parameters()))
        cbs = [TrackState(state), SeedSteps(state), AccumulateBatches(accumulate), StopEarly(state, patience=5)]
        learn = fastai.Learner(dls, model, opt_func=fastai.SGD, metrics=fastai.accuracy, cbs=cbs)
        learn.fit(3, cbs=ResumableScheduler({"lr": lambda _: 0.01}, state, range(3)))
        assert state.history[-1].valid_loss == pytest.approx(learn.recorder.values[-1][1])
        return model.state_dict()

    torch.testing.assert_close(train(bs=8, accumulate=4), train(bs=32, accumulate=1))


def test_saving_and_loading_keeps_the_optimizer(learn, recwarn):
    learn.fit_one_cycle(1)
    before = learn.opt.state[learn.model.head.weight]["exp_avg_sq"].clone()
    learn.save("half")
    learn.fit(1)
    learn.load("half")
    assert torch.equal(learn.opt.state[learn.model.head.weight]["exp_avg_sq"], before)
    assert not [
        warning for warning in recwarn if "optimizer" in str(warning.message) or "shadow" in str(warning.message)
    ]

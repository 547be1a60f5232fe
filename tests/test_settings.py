"""A setting acts or is refused, and a run says what really ran."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from fastai.vision import all as fastai

import cardfast
from cardfast import CardfastError, Recipe
from cardfast.data.sources.scan import scan
from cardfast.models.building import build_classifier
from cardfast.recipe.choices import choose
from cardfast.recipe.defaults import Statistics, resolve
from cardfast.training.prepare import within_limits
from pictures import CLASSES, make_folder, picture

QUICK = {"epochs": 1, "report": False}


@pytest.fixture
def learn(shapes):
    return cardfast.learner(cardfast.dataloaders(shapes), "cnn", channels=(8,), bs=8)


@pytest.mark.parametrize(
    "recipe",
    [
        Recipe(epochs=3, augment="strong"),
        replace(Recipe(epochs=3), augment="strong"),
        replace(Recipe(augment="strong", epochs=1), epochs=3),
    ],
)
def test_a_recipe_object_means_its_keywords(recipe):
    facts = Statistics(500, 400, False)
    resolved = resolve(choose(recipe), facts)
    assert resolved == resolve(choose(epochs=3, augment="strong"), facts)
    assert resolved.normalize == "model" and resolved.flip and resolved.optimizer == "muon"


def test_a_runs_recipe_object_repeats_it_and_can_be_changed(run, shapes):
    assert cardfast.train(shapes, recipe=run.recipe, report=False).weights_sha256 == run.weights_sha256
    changed = resolve(choose(replace(run.recipe, augment="flip")), Statistics(10**5, 400, False))
    assert changed == replace(run.recipe, augment="flip") and changed.flip and not changed.rotate


@pytest.mark.parametrize(
    "flags",
    [
        "--model test_resnet --hidden 64",
        "--model mlp --channels 8",
        "--model cnn --fixed-stride 4",
        "--model mlp --div 10",
        "--model mlp --schedule constant --warmup 0.3",
        "--model mlp --schedule one_cycle --momentum 0.8",
        "--model mlp --optimizer sgd --beta2 0.9",
        "--model cnn --patience 2 --first-scale 0.5",
        "--model mlp --valid-share 0.3",
        "--model mlp --label-column kind",
        "--model mlp --name-encoding gbk",
    ],
)
def test_an_idle_flag_is_refused(shapes, cli, flags):
    assert cli("train", shapes, *flags.split()).refused(flags.split()[-2], "no effect")


def test_idle_arguments_are_refused(shapes, run, onnx_file, learn, tmp_path):
    (tmp_path / "mine.toml").write_text('base = "textbook"\nmodel = "mlp"\ndepth = 2')
    for call in (
        lambda: cardfast.train(shapes, recipe=tmp_path / "mine.toml"),
        lambda: cardfast.train(shapes, recipe=Recipe(model="mlp", depth=2)),
        lambda: cardfast.train(shapes, start=run, normalize="half"),
        lambda: cardfast.compare(shapes, "mlp", loop="plain"),
        lambda: cardfast.learner(cardfast.dataloaders(shapes, depth=2), "mlp"),
        lambda: cardfast.learner(learn.dls, "cnn", loop="plain"),
        lambda: cardfast.learner(learn.dls, "cnn", label_column="kind"),
        lambda: cardfast.learner(cardfast.datablock(shapes).dataloaders(shapes, shuffle=False), "cnn"),
        lambda: cardfast.evaluate(run, size=8),
        lambda: cardfast.evaluate(run, label_column="kind"),
        lambda: cardfast.audit(shapes, epochs=2),
        lambda: learn.fine_tune(1, div=10),
        lambda: learn.fine_tune(1, div_final=10),
        lambda: learn.fine_tune(1, moms=(0.8, 0.7, 0.8)),
    ):
        with pytest.raises(CardfastError, match="no effect"):
            call()
    with pytest.raises(CardfastError, match="Leave out --model"):
        cardfast.predict(onnx_file, shapes, model="net.py:Net")


@pytest.mark.parametrize("argument", [{"div": 50}, {"div_final": 2}, {"moms": (0.5, 0.4, 0.5)}])
def test_one_cycles_arguments_act_there(shapes, argument):
    learners = [cardfast.learner(cardfast.dataloaders(shapes), "mlp", schedule="one_cycle", bs=8) for _ in range(2)]
    learners[0].fine_tune(1), learners[1].fine_tune(1, **argument)
    assert not torch.equal(*(own.model.head.weight for own in learners))


def test_a_datablock_refuses_other_data(shapes, tmp_path):
    with pytest.raises(CardfastError, match="was made for"):
        cardfast.datablock(shapes).dataloaders(make_folder(tmp_path))


@pytest.mark.parametrize("method", ["pad", "crop"])
def test_a_resize_that_comes_too_late_is_refused(tmp_path, method):
    picture(size=(60, 20)).save(make_folder(tmp_path) / "bar/wide.png")
    with pytest.raises(CardfastError, match="already squashed"):
        cardfast.dataloaders(tmp_path, item_tfms=[fastai.CropPad(16), fastai.Resize(16, method)])


def test_lr_find_suggests_a_rate_that_learns():
    learn = cardfast.learner(cardfast.dataloaders("digits"), "mlp")
    learn.fine_tune(2, learn.lr_find(show_plot=False).valley)
    assert learn.job.history[-1].valid_accuracy > 0.85 and cardfast.save_run(learn).repeatable


def test_answers_for_the_training_split_are_not_augmented(learn, shapes):
    learn.fine_tune(2)
    from_files = learn.get_preds(dl=learn.dls.test_dl(sorted((shapes / "train").rglob("*.png"))))[0]
    for answers in (learn.get_preds(0), learn.get_preds(dl=learn.dls.train)):
        torch.testing.assert_close(answers[0], from_files)
    assert learn.validate(0)[0] == pytest.approx(learn.validate(0)[0])
    assert not torch.allclose(learn.tta(0, n=1)[0], from_files, atol=1e-4)


def _interrupted(learn):
    def stop(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        learn.fine_tune(1, cbs=fastai.Callback(after_step=stop))
    learn.fine_tune(1)


def _with(**attributes):
    return lambda learn: (vars(learn).update(attributes), learn.fine_tune(1))


@pytest.mark.parametrize(
    ("train", "said"),
    [
        (lambda learn: learn.fit_one_cycle(2, 0.02), "fit methods ran 2 epoch(s) at a peak rate of 0.02"),
        (lambda learn: (learn.fine_tune(1), learn.fine_tune(1)), "after 1 earlier"),
        (lambda learn: learn.fine_tune(1, cbs=fastai.MixUp()), "the callback MixUp"),
        (lambda learn: (learn.fine_tune(1), learn.model.head.bias.data.add_(1)), "changed outside training"),
        (_with(loss_func=fastai.FocalLossFlat()), "the loss FocalLossFlat"),
        (_with(opt_func=fastai.RAdam), "the optimizer RAdam"),
        (_interrupted, "interrupted"),
        (lambda learn: None, "not been trained"),
    ],
)
def test_a_saved_run_says_what_its_recipe_does_not(learn, train, said):
    train(learn)
    run = cardfast.save_run(learn, "run")
    assert not run.as_json()["repeatable"] and said in run.departures[0]
    assert said in Path("run/recipe.toml").read_text() and said in cardfast.report("run").read_text()


def test_a_saved_run_that_says_it_repeats_does(learn, shapes):
    learn.lr_find(num_it=20, show_plot=False)
    learn.fine_tune(2, 0.01, wd=0.2)
    run = cardfast.save_run(learn, "run")
    assert run.repeatable
    assert cardfast.train(shapes, recipe="run/recipe.toml", report=False).weights_sha256 == run.weights_sha256


def test_a_users_own_labels_stay_with_the_run(shapes):
    block = cardfast.datablock(shapes, size=24)
    block.getters[1], block.type_tfms[1] = lambda item: str("/bar/" in item), fastai.L(fastai.Categorize())
    run = cardfast.save_run(cardfast.learner(block.dataloaders(shapes), "mlp"))
    assert cardfast.evaluate(run).labels.tolist() == [1] * 5 + [0] * 10 and "your own labels" in run.departures[0]


@pytest.mark.parametrize("name", ["vit_small_patch8_224", "convmixer_768_32", "xcit_nano_12_p8_224", "resnet18"])
def test_only_early_stages_are_fixed(name):
    model = build_classifier(resolve(choose(model=name, size=64), Statistics(500, 400, False)), (3, 64, 64), 5)
    sizes = {name: weight.numel() for name, weight in model.named_parameters()}
    assert sum(sizes[name] for name in model.fixed_parameters) < 0.1 * sum(sizes.values())


@pytest.mark.parametrize(
    ("count", "side", "expected"), [(500, 300, (224, 8)), (500, 200, (160, 4)), (5000, 300, (160, 4))]
)
def test_few_large_images_get_more_pixels(count, side, expected):
    recipe = resolve(choose(), Statistics(count, side, False))
    assert (recipe.size, recipe.fixed_stride) == expected


def test_a_quick_body_does_not_keep_its_statistics():
    assert not resolve(choose(lr_mult=1), Statistics(500, 400, False)).keep_statistics


@pytest.mark.parametrize("name", ["mixer_b16_224", "resmlp_12_224"])
def test_a_model_of_one_size_gets_that_size(shapes, name):
    assert resolve(within_limits(choose(model=name), scan(shapes)), Statistics(500, 400, False)).size == 224


def test_a_mistyped_tag_is_named(shapes, cli):
    assert cli("train", shapes, "--model", "resnet18.a1_in1").refused("Unknown weights", "resnet18.a1_in1k")


def test_a_licence_that_limits_use_is_named(shapes, cli, monkeypatch):
    import timm

    published = replace(timm.get_pretrained_cfg("test_resnet"), license="cc-by-nc-4.0")
    monkeypatch.setattr(timm.models, "get_pretrained_cfg", lambda _: published)
    assert "non-commercial" in cli("train", shapes, "--model", "test_resnet", "--epochs", 1, "--no-report").err


def test_a_distilled_model_gains_a_class(shapes, tmp_path):
    first = cardfast.train(shapes, "deit_tiny_distilled_patch16_224", size=32, pretrained=False, **QUICK)
    second = cardfast.train(make_folder(tmp_path, classes=(*CLASSES, "star")), start=first, lr=1e-9, **QUICK)
    old, new = (cardfast.load_model(own).network for own in (first, second))
    torch.testing.assert_close((new.head.weight[:3], new.head_dist.weight[:3]), (old.head.weight, old.head_dist.weight))


@pytest.mark.parametrize("file", ["run.json", "split.json"])
def test_the_order_of_keys_means_nothing(run, file):
    copy = Path(shutil.copytree(run.path, "copy"))
    (copy / file).write_text(json.dumps(json.loads((copy / file).read_text()), sort_keys=True, indent=2))
    assert cardfast.evaluate(copy).as_json() == cardfast.evaluate(run).as_json()

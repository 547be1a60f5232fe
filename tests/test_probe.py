import pytest
from torchvision import datasets, transforms

import cardfast
from cardfast.training import probe
from pictures import make_folder, put

SMALL = {"model": "test_resnet", "size": 64, "epochs": 1, "report": False}


@pytest.fixture
def alike(tmp_path):
    """Three classes of the same shape, which no model can tell apart."""
    return put(tmp_path / "alike", *(f"{name}/{number}.png" for name in "abc" for number in range(30)))


def test_the_body_slows_only_on_familiar_images(shapes, alike):
    assert [cardfast.train(data, **SMALL).recipe.lr_mult for data in (shapes, alike)] == [10, 4]


def test_a_learner_is_probed_as_a_run_is(shapes):
    learn = cardfast.learner(cardfast.dataloaders(shapes, size=64), "test_resnet")
    learn.fine_tune(1)
    assert cardfast.save_run(learn).weights_sha256 == cardfast.train(shapes, **SMALL).weights_sha256


@pytest.mark.parametrize(
    ("given", "lr_mult"), [({"lr_mult": 6}, 6), ({"keep_statistics": False}, 4), ({"probe": False}, 4)]
)
def test_the_users_choice_stands(shapes, given, lr_mult):
    recipe = cardfast.train(shapes, **SMALL, **given).recipe
    assert recipe.lr_mult == lr_mult and recipe.keep_statistics == given.get("keep_statistics", True)


def test_statistics_are_kept_with_a_slow_body(shapes):
    learn = cardfast.learner(cardfast.dataloaders(shapes), "test_resnet", probe=True, lr_mult=1, keep_statistics=False)
    assert (
        learn.recipe.keep_statistics
        and not learn.recipe.probe
        and not learn.model.train().network.layer4[0].bn1.training
    )


def test_the_probe_sees_training_images_only(shapes, monkeypatch):
    seen, outputs = [], probe.logits_and_features
    monkeypatch.setattr(
        probe, "logits_and_features", lambda model, table: seen.extend(table.path) or outputs(model, table)
    )
    cardfast.train(shapes, **SMALL)
    assert len(seen) == 45 and all(name.startswith("train/") for name in seen)


def test_one_image_of_each_class_is_too_few_to_probe(tmp_path):
    assert cardfast.train(make_folder(tmp_path / "few", {"train": 1, "valid": 1}), **SMALL).recipe.lr_mult == 4


def test_a_random_dataset_is_probed_the_same_each_time(shapes, monkeypatch):
    seen, separation = [], probe.separation
    monkeypatch.setattr(probe, "separation", lambda *given: seen.append(given[0].tolist()) or separation(*given))
    steps = transforms.Compose([transforms.RandomRotation(40), transforms.ToTensor()])
    dls = cardfast.dataloaders(datasets.ImageFolder(shapes / "train", steps))
    cardfast.learner(dls, "test_resnet"), cardfast.learner(dls, "test_resnet")
    assert seen[0] == seen[1]

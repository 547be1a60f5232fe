import pytest

from cardfast import CardfastError, Recipe
from cardfast.models.building import build_classifier
from cardfast.recipe.choices import choose, recipe_names

CLEAN = 'model = "mlp"\nhidden = [8]\nweight_decay = 0\noptimizer = "adamw"\n'


@pytest.mark.parametrize(
    "content",
    [
        ("\ufeff" + CLEAN).encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("weight_decay", "Weight-Decay").replace("adamw", "AdamW").replace("mlp", "MLP").encode(),
        CLEAN.replace("[8]", "8").encode(),
    ],
)
def test_variants_equal_the_clean_recipe(tmp_path, content):
    (tmp_path / "clean.toml").write_text(CLEAN)
    (tmp_path / "other.toml").write_bytes(content)
    assert choose(tmp_path / "other.toml") == choose(tmp_path / "clean.toml")


@pytest.mark.parametrize(
    ("text", "named"),
    [("epoch = 3", "epochs"), ("lr = nan", "lr"), ("bs = 1.5", "bs"), ("flip = 1", "flip"), ("epochs = true", "epochs")]
    + [("schedule = 'cos'", "schedule"), ("lr: 3", "line 1"), ("base = 'r.toml'", "own base")],
)
def test_a_bad_recipe_is_refused_by_name(tmp_path, text, named):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(CardfastError, match=named):
        choose(tmp_path / "r.toml")


@pytest.mark.parametrize("name", recipe_names())
def test_no_named_recipe_validates_on_test_but_the_classics(name):
    assert Recipe(**choose(name).settings).validate_on_test == name.startswith(("mnist", "cifar10"))


@pytest.mark.parametrize(
    ("name", "shape", "parameters"),
    [
        ("mnist-mlp", (1, 28, 28), 785 * 256 + 257 * 128 + 129 * 10),
        ("mnist-shallow", (1, 28, 28), 785 * 150 + 151 * 10),
        ("mnist-strided-cnn", (1, 28, 28), 10 * 16 + 145 * 32 + 289 * 10),
        ("mnist-cnn", (1, 28, 28), 11 * 32 + 290 * 64 + 3137 * 128 + 129 * 10),
        ("cifar10-mlp", (3, 32, 32), 3073 * 128 + 129 * 10),
    ],
)
def test_classic_architectures(name, shape, parameters):
    model = build_classifier(Recipe(**choose(name).settings), shape, 10)
    assert sum(weight.numel() for weight in model.parameters()) == parameters

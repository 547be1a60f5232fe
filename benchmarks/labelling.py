"""Finding wrong labels, and the order of labelling, with the true labels standing in for the person.

usage: labelling.py wrong|order SEEDS DATA...; each DATA holds train, valid and test.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import show

import cardfast
from cardfast.data.reading import sample_statistics
from cardfast.data.sources.scan import scan
from cardfast.files import write_csv
from cardfast.labelling.choices import LabelTable
from cardfast.labelling.guessing import Guesser, joined
from cardfast.labelling.screens import Screens
from cardfast.training.features import look_at, published_lenses

COUNTS = (100, 200, 250, 400)


def wrong_labels(data, seeds, scratch):
    """Make 5% of the train and valid labels wrong, train with no options, and audit."""
    table = scan(data)
    paths, judged = np.array([str(data / path) for path in table.path]), table.split != "test"
    for seed in range(seeds):
        rng, labels = np.random.default_rng(seed), table.label.copy()
        planted = rng.choice(np.flatnonzero(judged), judged.sum() // 20, replace=False)
        labels[planted] = (labels[planted] + rng.integers(1, len(table.classes), len(planted))) % len(table.classes)
        rows = np.stack([paths, np.array(table.classes)[labels], table.split], 1)
        for name, kept in (("all.csv", rows), ("judged.csv", rows[judged])):
            write_csv(scratch / name, ["path", "label", "split"], kept.tolist())
        run = cardfast.train(scratch / "all.csv", seed=seed, out=scratch / str(seed), report=False)
        suspects = cardfast.audit(scratch / "judged.csv", run).suspects[: 2 * len(planted)]
        found = np.isin(paths[planted], [suspect.path for suspect in suspects]).sum()
        show(data.name, seed=seed, model=run.recipe.model, planted=len(planted), found=int(found))


def order(data, seeds, scratch):
    """The test accuracy of the page's guesses, after labelling train in its order and at random."""
    table = scan(data)
    features = look_at(table.read_file, range(len(table)), published_lenses(sample_statistics(table))).features
    together, marks = joined(features), table.task.marks(table.label, len(table.classes))
    train, test = (np.flatnonzero(table.split == split) for split in ("train", "test"))

    def accuracies(rows):
        guessers = {count: Guesser(together[rows[:count]], marks[rows[:count]]) for count in COUNTS}
        return [table.task.score(guesser.scores(together[test]), table.label[test]) for guesser in guessers.values()]

    by_page, at_random = [], []
    for seed in range(seeds):
        pool = np.random.default_rng(seed).permutation(train)[:-20]  # so that the seeds differ in the page's order too
        screens = Screens(list(table.path), LabelTable(scratch / f"{seed}.csv"))
        screens.features = {row: [each[row] for each in features] for row in pool.tolist()}
        asked = []
        while len(asked) < COUNTS[-1]:
            rows = [question.id for question in screens.to_label()]
            screens.choose({row: table.label_text(row) for row in rows})
            asked += rows
        by_page.append(accuracies(asked))
        at_random.append(accuracies(pool))
    means = {"page": np.mean(by_page, 0).round(4).tolist(), "random": np.mean(at_random, 0).round(4).tolist()}
    show(data.name, labels=COUNTS, **means)


for folder in sys.argv[3:]:
    with tempfile.TemporaryDirectory() as scratch:
        {"wrong": wrong_labels, "order": order}[sys.argv[1]](Path(folder).resolve(), int(sys.argv[2]), Path(scratch))

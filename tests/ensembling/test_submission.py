import json

import numpy as np
import pandas as pd
import pytest

from ensembling.errors import InputError
from ensembling.saved_blend import load_blend
from ensembling.submission import Layout, write_csv
from ensembling.table import Problem, Task

BINARY, CLASSES = Task("binary", "y", ("no", "yes")), Task("multiclass", "y", ("007", "NA", "c"))
LABELS, LEVELS = Task("multilabel", "y", ("a", "b", "c")), Task("ordinal", "y", ("1", "2", "3"))
THREE = [0.25, 0.75, 0.0]


@pytest.mark.parametrize(
    ("task", "metric", "sample", "scores", "expected"),
    [
        (BINARY, "auc", None, [0.75], {"id": "x", "y": 0.75}),
        (BINARY, "log_loss", None, [0.75], {"id": "x", "no": 0.25, "yes": 0.75}),
        (BINARY, "log_loss", ("Id", "p"), [0.75], {"Id": "x", "p": 0.75}),
        (BINARY, "f1", None, [0.75], {"id": "x", "y": "yes"}),
        (CLASSES, "accuracy", ("Class", "ID"), THREE, {"Class": "NA", "ID": "x"}),
        (CLASSES, "auc", None, THREE, {"id": "x", "007": 0.25, "NA": 0.75, "c": 0}),
        (
            CLASSES,
            "log_loss",
            ("image", "C", "unseen", "NA", "007"),
            THREE,
            {"image": "x", "C": 0, "unseen": 0, "NA": 0.75, "007": 0.25},
        ),
        (LABELS, "f1", None, THREE, {"id": "x", "a": 0, "b": 1, "c": 0}),
        (LABELS, "f1", ("id", "tags"), [0.9, 0.1, 0.6], {"id": "x", "tags": "a c"}),
        (LEVELS, "kappa", None, [1.6], {"id": "x", "y": "3"}),
        (Task("regression", "y"), "mae", None, [-1.5], {"id": "x", "y": -1.5}),
    ],
)
def test_the_submission_follows_the_sample_or_the_task(task, metric, sample, scores, expected):
    layout = Layout.of(Problem(task, metric, "id", None, submission_columns=sample))
    frame = layout.frame(np.array(["x"], object), np.array([scores]))
    assert list(frame.iloc[0].items()) == list(expected.items())


def test_a_sample_that_cannot_hold_the_scores_is_refused():
    with pytest.raises(InputError, match="needs the id and then 007, NA, c"):
        Layout.of(Problem(CLASSES, "log_loss", "id", None, submission_columns=("id", "y")))


@pytest.mark.parametrize(
    "ids", [["007", "NA", "=1+1", "猫"], ["a,b", 'say "x"', "two\nlines", "1.0"]]
)
def test_ids_and_digits_are_written_exactly(ids, tmp_path):
    frame = pd.DataFrame({"id": ids, "p, or q": [1 / 3, 1e-20, 1 - 1e-15, 0]})
    write_csv(tmp_path / "s.csv", frame)
    exactly = {"dtype": {"id": str}, "na_filter": False}
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "s.csv", **exactly), frame)


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "not a saved model"), ("{", "damaged"), (json.dumps({"format": 99}), "newer unshaken")],
)
def test_a_blend_that_cannot_be_loaded_says_why(text, message, tmp_path):
    if text:
        (tmp_path / "blend.json").write_text(text)
    with pytest.raises(InputError, match=message):
        load_blend(tmp_path)

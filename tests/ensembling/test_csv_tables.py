"""Users' tables and the labels in them."""

import numpy as np
import pandas as pd
import pytest

from ensembling.csv_tables import find_column, numbers, read_numeric_table, read_table
from ensembling.errors import InputError
from ensembling.labels import encode_as, encode_labels, from_levels, to_levels
from ensembling.table import Task

SAVED = {
    "clean": "id,name,p\n007,NA,0.25\n8,é 猫,1e-3\n",
    "windows": "\ufeffid,name,p\r\n007,NA,0.25\r\n8,é 猫,1e-3\r\n",
    "semicolons": "sep=;\nid;name;p\n007;NA;0,25\n8;é 猫;1,0E-03",
    "tabs": "id\tname\tp\n007\tNA\t0.25\n8\té 猫\t0.001\n",
    "spaces": ' id , name ,p \n007, "NA", 0.25\n8 ,é 猫 ,1e-3 \n',
    "blank rows and columns": "\n,,,\nid,name,p,\n007,NA,0.25,\n\n,,,\n  \n8,é 猫,1e-3,\n\n",
}


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        (path := tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return path

    return write


@pytest.mark.parametrize("read", [read_table, lambda path: read_numeric_table(path, ["name"])])
@pytest.mark.parametrize("form", SAVED)
def test_every_usual_form_reads_the_same(form, read, file):
    frame = read(path := file(SAVED[form]))
    assert list(frame.columns) == ["id", "name", "p"]
    assert frame[["id", "name"]].to_numpy().tolist() == [["007", "NA"], ["8", "é 猫"]]
    assert list(numbers(frame, "p", path)) == [0.25, 0.001]


@pytest.mark.parametrize("read", [read_table, lambda path: read_numeric_table(path, [])])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("id,p\n", "no rows"),
        ("id,p,p\na,1,2\n", "more than one column named p"),
        ("My results\nid,p\na,1\n", "Remove any title"),
        ("My results,\n,\nid,p\na,1\n", "line 1: only the first .* Remove any title"),
        ("id,p\na,1\nb,2,3\n", "line 3"),
        ("\nid,p\na,1\n\nb,high\n", r"line 5: column 'p' needs a finite number but has 'high'"),
        ("id,p\na,1\nb,inf\nc,nan\n", "line 3: .* 'inf'. So do rows 4"),
        ("id,p\na,1\nb,\n", "line 3: .* has ''"),
        ("id;p\na;1,234\nb;7\n", "line 2: the comma in '1,234' .* decimals or thousands"),
    ],
)
def test_a_bad_table_names_its_cause(text, message, read, file):
    with pytest.raises(InputError, match=message):
        numbers(read(path := file(text)), "p", path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_refused_rather_than_misread(encoding, file):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read_table(file("id,name\n1,café\n", encoding))


def test_columns_are_found_loosely_or_suggested():
    frame = pd.DataFrame(columns=["Image ID", "label"])
    assert find_column(pd.DataFrame(columns=["e\u0301"]), "\u00c9", "t.csv") == "e\u0301"
    assert find_column(frame, "image_id", "t.csv") == "Image ID"
    with pytest.raises(InputError, match=r"no column 'lable'\. Did you mean 'label'"):
        find_column(frame, "lable", "t.csv")


def encoded(cells, metric):
    return encode_labels(pd.DataFrame({"y": cells.split("|")}), ["y"], "t.csv", metric)


@pytest.mark.parametrize(
    ("cells", "metric", "kind", "classes", "codes"),
    [
        ("1|0|1", "auc", "binary", ("0", "1"), [1, 0, 1]),
        ("True|False", "kappa", "binary", ("False", "True"), [1, 0]),
        ("10|9|-1", "log_loss", "multiclass", ("-1", "9", "10"), [2, 1, 0]),
        ("g10|g9|NA", "f1", "multiclass", ("g9", "g10", "NA"), [1, 0, 2]),
        ("3|1|5", "kappa", "ordinal", ("1", "3", "5"), [1, 0, 2]),
        ("3|1,5|5", "rmse", "regression", (), [3, 1.5, 5]),
    ],
)
def test_labels_and_metric_decide_the_task(cells, metric, kind, classes, codes):
    task, labels = encoded(cells, metric)
    assert (task, list(labels)) == (Task(kind, "y", classes), codes)


def test_several_columns_are_a_multi_label_task():
    frame = pd.DataFrame({"cat": ["1", "0"], "dog": ["TRUE", "1.0"]})
    task, labels = encode_labels(frame, ["cat", "dog"], "t.csv", "f1")
    assert (task.kind, task.columns, labels.tolist()) == (
        "multilabel",
        ("cat", "dog"),
        [[1, 1], [0, 1]],
    )
    with pytest.raises(InputError, match="'kappa' does not suit the multilabel"):
        encode_labels(frame, ["cat", "dog"], "t.csv", "kappa")


@pytest.mark.parametrize(
    ("cells", "metric", "message"),
    [
        ("a||b", "auc", "line 1: the 'y' cell is blank"),
        ("a|a", "auc", "only one class"),
        ("1|1.0|0", "auc", "both '1' and '1.0'"),
        ("mild|none|severe", "kappa", "order is unknown"),
        ("|".join(map(str, range(50))), "auc", "does not look like classes"),
        ("a|b", "rmse", "needs a finite number"),
        ("a|b", "logloss", "Did you mean 'log_loss'"),
    ],
)
def test_labels_that_cannot_work_are_refused(cells, metric, message):
    with pytest.raises(InputError, match=message):
        encoded(cells, metric)


def test_more_rows_take_an_existing_tasks_codes():
    task, _ = encoded("1|2|3", "accuracy")
    assert list(encode_as(task, pd.DataFrame({"y": ["3", "1.0"]}), ["y"], "s.csv")) == [2, 0]
    with pytest.raises(InputError, match="line 1: the label '4' is not among"):
        encode_as(task, pd.DataFrame({"y": ["3", "4"]}), ["y"], "s.csv")


def test_ordinal_scores_go_to_the_labels_scale_and_back():
    task, positions = Task("ordinal", "y", ("1", "2", "10")), np.array([[-1], [0.5], [1.5], [3]])
    assert to_levels(task, positions).ravel().tolist() == [0, 1.5, 6, 18]
    np.testing.assert_allclose(from_levels(task, to_levels(task, positions)), positions)

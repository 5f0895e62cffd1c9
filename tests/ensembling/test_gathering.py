"""Members' files: joined by id and class name, or refused with the file and rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.blend_data import competition
from ensembling.errors import InputError
from ensembling.gathering import Gathering
from ensembling.prediction_files import prediction_frame, tidy_frame, write_predictions
from ensembling.prediction_folder import PredictionFolder
from ensembling.table import Task
from ensembling.target_table import Columns, read_target


def read(problem, given, **options):
    given = tidy_frame(given) if isinstance(given, pd.DataFrame) else given
    return Gathering(problem, "target.csv", **options).add("m", {"oof": (given, "m.csv")}).oof


def example(metric="log_loss", kind=None):
    problem, (member, *_) = competition(metric, kind, n_rows=30)
    return problem, member.oof, prediction_frame(problem, "oof", member.oof)


@pytest.mark.parametrize("kind", ["binary", "multiclass", "multilabel", "ordinal", "regression"])
def test_our_own_files_read_back(kind, tmp_path):
    problem, scores, _ = example("rmse" if kind == "regression" else "f1", kind)
    if kind in ("multiclass", "multilabel"):
        problem = replace(problem, task=Task(kind, "target", ("id", "fold", "target", "weight")))
    if kind == "ordinal":
        problem = replace(problem, task=Task(kind, "target", ("1", "2", "4", "8")))
    write_predictions(tmp_path / "oof.parquet", problem, "oof", scores)
    np.testing.assert_allclose(read(problem, tmp_path / "oof.parquet"), scores, atol=1e-6)


FORMS = {
    "shuffled rows and columns": lambda f: f.sample(frac=1, random_state=0).iloc[:, ::-1],
    "other case": lambda f: f.rename(columns=str.upper),
    "prefixed classes": lambda f: f.rename(columns=lambda c: f"prob_{c}" if c[0] == "c" else c),
    "ids under another name": lambda f: f.rename(columns={"id": "image"})[::-1],
    "ids as the index": lambda f: f.set_index("id")[::-1],
    "folds numbered otherwise": lambda f: f.assign(fold=(f["fold"] + 1) % 5 + 10),
    "no ids": lambda f: f.drop(columns="id"),
    "an array": lambda f: f.drop(columns=["id", "fold"]).to_numpy(),
}


@pytest.mark.parametrize("form", FORMS)
def test_layouts_from_notebooks_give_the_same_scores(form):
    problem, scores, frame = example()
    np.testing.assert_array_equal(read(problem, FORMS[form](frame)), scores)


def test_a_csv_with_pandas_index_the_labels_and_unpadded_ids(tmp_path):
    problem, scores, frame = example("auc")
    padded = np.array([f"{at:03d}" for at in range(100, 70, -1)], object)
    problem = replace(problem, train=replace(problem.train, ids=padded))
    labels = np.array(problem.task.classes)[problem.train.labels]
    frame.assign(id=padded.astype(int), target=labels, pred=scores).to_csv(tmp_path / "m.csv")
    np.testing.assert_allclose(read(problem, tmp_path / "m.csv"), scores, atol=1e-7)


def test_other_columns_are_passed_over_but_two_models_are_refused():
    problem, scores, frame = example("auc")
    np.testing.assert_array_equal(read(problem, frame.assign(path="a/b.npy")), scores)
    named = frame.rename(columns={"target": "preds"}).assign(age=0.5)
    np.testing.assert_array_equal(read(problem, named), scores)
    with pytest.raises(InputError, match="one column of predictions, but has preds, pred_2"):
        read(problem, named.assign(pred_2=0.5))


def test_both_classes_of_a_binary_task_give_the_positive_one():
    problem, scores, frame = example("auc")
    both = frame[["id"]].assign(yes=scores, no=1 - scores)
    np.testing.assert_array_equal(read(problem, both), scores)
    np.testing.assert_array_equal(read(problem, np.hstack([1 - scores, scores])), scores)
    with pytest.raises(InputError, match="negative class's name"):
        read(problem, both.drop(columns="yes"))


def test_class_probabilities_for_kappa_become_the_expected_level():
    problem, _, _ = example("kappa")
    np.testing.assert_allclose(read(problem, np.tile([0, 0.5, 0, 0.5], (30, 1))), 2)


FAULTS = {
    r"lacks 2 of the ids in target.csv \(r0, r1\)": lambda f: f[2:],
    r"1 ids that are not in target.csv \(x; the first on row 4\)": lambda f: f.replace("r3", "x"),
    "the id 'r2' in 'id' is repeated, on rows 3, 4": lambda f: f.replace("r3", "r2"),
    "none for c2. It has dog, which are not classes": lambda f: f.rename(columns={"c2": "dog"}),
    "row 6: column 'c1' needs a finite number": lambda f: f.assign(c1=f["c1"].mask(f.index == 5)),
    "row 1: .* is not a probability": lambda f: f.assign(c1=np.log(f["c1"])),
    r"not classes of the labels \(c4\)": lambda f: f.assign(c0=0.0, c4=f["c0"]),
    "'r0' and 'r5' share a fold in target.csv but not in m.csv": lambda f: f.assign(fold=range(30)),
    "'r0' and 'r1' share a fold in m.csv but not in target.csv": lambda f: f.assign(fold=0),
    "differs from the label of the id": lambda f: f.assign(target="c0"),
    "has 29 rows and no 'id' column": lambda f: f.drop(columns="id")[1:],
    r"needs numbers with the shape \(rows, 4\)": lambda f: np.zeros((30, 3)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_name_the_file_and_rows(message):
    problem, _, frame = example()
    with pytest.raises(InputError, match=message) as caught:
        read(problem, FAULTS[message](frame))
    assert "m.csv" in str(caught.value)


def test_different_folds_can_be_accepted():
    problem, scores, frame = example()
    np.testing.assert_array_equal(read(problem, frame.assign(fold=0), check_folds=False), scores)


def test_the_labels_themselves_are_not_a_member():
    problem, _, frame = example("auc")
    with pytest.raises(InputError, match="exactly the true labels"):
        read(problem, frame.assign(target=problem.train.labels))


def test_an_array_of_objects_is_never_unpickled(tmp_path):
    np.save(tmp_path / "m.npy", np.array([{}] * 30))
    with pytest.raises(InputError, match="plain array of numbers"):
        read(example()[0], tmp_path / "m.npy")


def scanned(tmp_path, *names, test=None):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    folder = PredictionFolder.scan(tmp_path, test and tmp_path / test, [tmp_path / "train.csv"])
    return {name: folder.test.get(name, tmp_path / "-").name for name in folder.oof}, folder


def test_test_files_are_paired_by_name(tmp_path):
    names = ["oof_a.csv", "sub_a.csv", "b_OOF.npy", "b_test.npy", "oof_c.parquet", "train.csv"]
    pairs, folder = scanned(tmp_path, *names, "._oof_a.csv", "sample_submission.csv", "notes.csv")
    assert pairs == {"a": "sub_a.csv", "b": "b_test.npy", "c": "-"}
    assert folder.sample_submission.name == "sample_submission.csv"
    assert "notes.csv" in folder.notes[0]


def test_a_test_folder_may_use_the_same_names(tmp_path):
    names = ["a.csv", "b.csv", "train.csv", "t/a.csv", "t/sub_b.csv"]
    assert scanned(tmp_path, *names, test="t")[0] == {"a": "a.csv", "b": "sub_b.csv"}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["oof_a.csv", "oof_a.npy"], "both belong to 'a'"),
        (["sub_a.csv"], "no files of out-of-fold"),
    ],
)
def test_an_unclear_folder_is_refused(names, message, tmp_path):
    with pytest.raises(InputError, match=message):
        scanned(tmp_path, *names)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("key,y,Fold,Group\na,1,0,p\nb,0,1,p\n", Columns()),
        (",key,y,kfold,group\n0,a,1,0,p\n1,b,0,1,p\n", Columns()),
        ("f,y,age,key,g\n0,1,5,a,p\n1,0,6,b,p\n", Columns("key", ["y"], "f", "g")),
    ],
)
def test_the_target_tables_columns(text, columns, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    problem = read_target(tmp_path / "t.csv", "auc", columns)
    truth = problem.train
    assert (problem.id_column, problem.task.label_column, list(truth.ids)) == (
        "key",
        "y",
        ["a", "b"],
    )
    assert [list(one) for one in (truth.labels, truth.folds, truth.groups)] == [
        [1, 0],
        [0, 1],
        [0, 0],
    ]

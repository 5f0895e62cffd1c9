"""Weights stay under their cap, predictions stay for good, and a blend's members keep both."""

import numpy as np
import pandas as pd
import pytest

import unshaken
from ensembling.errors import InputError
from platform.searching import _to_finish
from platform.tracking import open_store
from platform.weights import has_weights
from tests.samples import oof_of, prepared, quick, run_here, search_here, spec


def tree_of(images, **changes):
    space = quick("plain_cnn", epochs=1, leak={"range": [0, 0.3]}, pseudo_label={"rounds": 1})
    return spec(images, {"plain_cnn": space}, race=False, folds=2) | changes


def stored(out):
    return sum(file.stat().st_size for file in out.glob("units/*/weights.safetensors"))


def assert_predicts_its_submission(out, images):
    predicted = unshaken.predict(out / "model", images / "test.csv")
    submitted = pd.read_csv(out / "submission.csv")
    pd.testing.assert_frame_equal(predicted, submitted, atol=1e-4, check_dtype=False)


def test_the_least_useful_weights_go_and_a_blends_members_never_do(images, tmp_path):
    out = tmp_path / "out"
    first = search_here(tree_of(images, trials=3), out)
    worst, a_trial = first.ranked()[-1], stored(out) // 6  # Predicting needs half of its units.
    unshaken.blend(out, members=worst.name)
    unshaken.blend(out, members=first.ranked()[0].name)

    cap = round(4.5 * a_trial)
    driver = search_here(tree_of(images, trials=8, keep_weights=f"{cap}B"), out)
    assert 3 * a_trial < stored(out) <= cap
    ranked = driver.ranked()
    saved = {worst.name, first.ranked()[0].name}
    kept = [has_weights(driver.workspace, r) for r in ranked if r.name not in saved]
    assert kept == sorted(kept, reverse=True)
    assert 0 < sum(kept) < len(kept)
    assert all(has_weights(driver.workspace, r) for r in ranked if r.name in saved)
    assert all(np.isfinite(oof_of(driver, number)).all() for number in range(8))

    result = unshaken.blend(out)
    assert any("keep_weights" in note for note in result.notes)
    assert_predicts_its_submission(out, images)


@pytest.mark.parametrize("how", ["blend", "finish"])
def test_a_dropped_trial_that_is_wanted_is_retrained_as_a_new_member(how, images, tmp_path):
    out, tree = tmp_path / "out", tree_of(images, trials=2, keep_weights="0B")
    driver = search_here(tree, out)
    best, dropped = driver.ranked()
    assert [has_weights(driver.workspace, record) for record in (best, dropped)] == [True, False]
    if how == "finish":
        driver = prepared(tree, out)
        driver.only(_to_finish(driver, dropped.name))
        run_here(driver)
    else:
        open_store(driver.workspace)
        with driver.workspace.claimed(), pytest.raises(InputError, match="once the search has"):
            unshaken.blend(out, members=dropped.name)

    for _ in range(2):
        assert list(unshaken.blend(out, members=dropped.name).members) == ["plain_cnn-002"]
    *old, new = driver.workspace.trials()
    assert old[dropped.number] == dropped
    assert (new.replaces, new.resolved) == (dropped.number, dropped.resolved)
    assert not {*new.folds[0].units} & {*dropped.folds[0].units}
    assert_predicts_its_submission(out, images)


@pytest.mark.parametrize("size", [20, "20", "lots", "-1GB"])
def test_a_cap_needs_a_unit(size, images, tmp_path):
    with pytest.raises(InputError, match="Write it as 500MB"):
        prepared(spec(images, keep_weights=size), tmp_path)


def test_nothing_is_taken_from_a_folder_older_than_the_cap_or_a_trial_that_will_go_on(
    images, tmp_path
):
    search_here(tree_of(images, trials=2), tmp_path).workspace.kept_file.unlink()
    tree = tree_of(images, trials=3, keep_weights="0B")
    driver = search_here(tree, tmp_path, until=lambda d: d.records[2:] and d.records[2].folds)
    driver.records[2].state, driver.records[2].trouble = "failed", "lost"
    before = stored(tmp_path)
    driver.close(ended_by_itself=True)
    assert stored(tmp_path) == before
    assert all(has_weights(driver.workspace, record) for record in driver.records)

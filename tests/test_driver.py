"""The search's decisions: racing, the budget, failures and resuming."""

import time

import numpy as np
import pytest

from ensembling.errors import InputError
from platform.budget import Budget
from platform.racing import falls_behind
from platform.slots import share_out
from platform.spec import Spec
from tests.samples import oof_of, prepared, quick, search_here, spec, unit_times
from trainables.messages import Report


def test_racing_compares_the_same_folds():
    rivals = np.array([[0.60, 0.90, 0.91], [0.61, 0.92, 0.91], [0.62, 0.91, 0.93]])
    assert not falls_behind(np.array([0.61]), rivals)  # Far below their means, on a hard fold.
    assert not falls_behind(np.array([0.605]), rivals)
    assert falls_behind(np.array([0.55]), rivals)
    assert falls_behind(np.array([0.61, 0.80]), rivals)
    assert not falls_behind(np.array([np.nan]), rivals)
    assert not falls_behind(np.array([0.0]), rivals[:0])


def test_a_hopeless_trial_is_pruned_after_one_fold_unless_racing_is_off(images, tmp_path):
    families = {"plain_cnn": quick("plain_cnn", epochs=8, learning_rate=[5e-3, 1e-9])}
    default, hopeless = search_here(spec(images, families), tmp_path / "raced").records
    assert (default.state, hopeless.state, len(hopeless.folds)) == ("complete", "pruned", 1)
    assert (
        search_here(spec(images, families, race=False), tmp_path / "all").records[1].state
        == "complete"
    )


def test_a_stopped_search_resumes_to_the_same_result_without_training_a_unit_twice(
    images, tmp_path
):
    tree = spec(images, {"plain_cnn": quick("plain_cnn", pseudo_label={"rounds": 1})})
    search_here(tree, tmp_path / "out", until=lambda d: bool(d.records and d.records[0].folds))
    before = unit_times(tmp_path / "out")
    resumed = search_here(tree, tmp_path / "out")
    after = unit_times(tmp_path / "out")
    assert (len(before), len(after), len(resumed.records)) == (2, 6, 1)
    assert before.items() <= after.items()
    assert np.array_equal(oof_of(resumed), oof_of(search_here(tree, tmp_path / "undisturbed")))
    assert not prepared(tree, tmp_path / "out").has_work()


def test_adding_a_pseudo_label_round_trains_only_that_round(images, tmp_path):
    families = {"plain_cnn": quick("plain_cnn", pseudo_label={"rounds": [0, 1, 2]})}
    driver = search_here(spec(images, families, race=False), tmp_path / "out")
    assert len(unit_times(tmp_path / "out")) == 3 * 3
    assert len({oof_of(driver, number).tobytes() for number in range(3)}) == 3


def test_more_trials_extend_a_search_and_every_familys_default_runs_first(signals, tmp_path):
    leak = {"range": [0.01, 0.3]}
    families = {name: quick(name, epochs=1, leak=leak) for name in ("branch_cnn", "plain_cnn")}
    first = search_here(spec(signals, families, trials=2), tmp_path / "out").records
    assert [(r.family, r.is_default) for r in first] == [("branch_cnn", True), ("plain_cnn", True)]
    extended = search_here(spec(signals, families, trials=3), tmp_path / "out").records
    assert (extended[:2], len(extended)) == (first, 3)


def test_a_spent_budget_still_gives_one_short_trial_and_a_larger_one_extends(images, tmp_path):
    families = {"plain_cnn": quick("plain_cnn", epochs="auto", leak={"range": [0, 0.3]})}
    (only,) = search_here(spec(images, families, budget="0.001s"), tmp_path / "out").records
    assert (only.state, only.resolved["epochs"]) == ("complete", 1)
    assert not prepared(spec(images, families, budget="0.001s"), tmp_path / "out").has_work()
    longer = prepared(spec(images, families, budget="10h"), tmp_path / "out")
    assert longer.next_job()[1].allowance.all_stages > 100
    assert longer.records[1].settings == only.settings  # The default again, with time to learn.


def test_a_large_grid_leaves_each_trial_as_much_time_as_a_range_does():
    budget = Budget(600, spent_before=0, started=time.monotonic())
    assert budget.allowance(108, folds=5).first_stage == budget.allowance(np.inf, 5).first_stage


def test_a_mended_space_starts_afresh_instead_of_retrying_its_failures(images, tmp_path):
    space = quick("plain_cnn", leak={"range": [0, 0.3]})
    families = {
        "plain_cnn": quick("plain_cnn"),
        "other": space | {"family": "plain_cnn", "learning_rate": 1e30},
    }
    assert len(search_here(spec(images, families, trials=50), tmp_path / "out").records) == 17
    families["other"]["learning_rate"] = 1e-3
    records = search_here(spec(images, families, trials=18), tmp_path / "out").records
    assert [record.state for record in records[1:]] == ["failed"] * 16 + ["complete"]


def test_only_a_trial_that_is_nearly_done_runs_past_the_budget():
    assert Budget(1000, spent_before=0, started=time.monotonic()).allows_finishing_in(5000)
    late = Budget(10_000, spent_before=10_000, started=time.monotonic())
    assert late.allows_finishing_in(100)
    assert not late.allows_finishing_in(1000)


def test_divergence_fails_one_trial_and_the_search_goes_on(images, tmp_path):
    families = {"plain_cnn": quick("plain_cnn", learning_rate=[5e-3, 1e30], seed=[0, 1])}
    driver = search_here(spec(images, families, race=False), tmp_path / "out")
    assert sorted(record.state for record in driver.records) == ["complete"] * 2 + ["failed"] * 2
    failed = next(record for record in driver.records if record.error)
    assert "Diverged" in driver.workspace.error_log(failed).read_text()


def test_when_every_trial_fails_the_search_gives_up_and_a_rerun_tries_them_again(images, tmp_path):
    tree = spec(images, {"plain_cnn": quick("plain_cnn", leak={"range": [0, 0.3]})}, trials=50)
    driver = prepared(tree, tmp_path / "out")
    while started := driver.next_job():
        driver.on_report(started[0], Report(error="no driver for the GPU"))
    assert len(driver.records) == 4
    assert search_here(tree | {"trials": 1}, tmp_path / "out").records[0].state == "complete"


def test_a_second_search_on_one_folder_is_refused(images, tmp_path):
    first = prepared(spec(images), tmp_path / "out").workspace
    with first.claimed(), pytest.raises(InputError, match="Another search is running"):
        prepared(spec(images), tmp_path / "out")


@pytest.mark.parametrize(
    ("nodes", "options", "trials", "count", "threads"),
    [
        ([{"CPU": 8}], {}, 100, 8, 1),
        ([{"CPU": 8}], {}, 1, 1, 8),
        ([{"CPU": 8}], {"workers": 2, "threads": 2}, 100, 2, 2),
        ([{"CPU": 8}, {"CPU": 4}], {}, 1, 1, 8),
        ([{"CPU": 2}, {"CPU": 16, "GPU": 4}], {}, 100, 4, 4),
        ([{"CPU": 16, "GPU": 4}] * 2, {"workers": 3}, 100, 2, 5),
    ],
)
def test_nodes_are_shared_out(nodes, options, trials, count, threads):
    slots = share_out(nodes, Spec(metric="auc", families={}, **options), trials)
    assert (slots.count, slots.threads) == (count, threads)


def test_a_trial_that_no_cluster_could_place_is_refused_with_the_arithmetic():
    with pytest.raises(InputError, match=r"needs 4 workers.*2 cores"):
        share_out([{"CPU": 2}], Spec(metric="auc", families={}, workers=4), 10)


def test_a_trial_stored_before_a_setting_existed_is_not_tried_again(images, tmp_path):
    driver = search_here(spec(images), tmp_path)
    del driver.records[0].settings["compile"]
    driver.workspace.save_trial(driver.records[0])
    assert not prepared(spec(images), tmp_path).has_work()

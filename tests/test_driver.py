"""The search's decisions: sampling, racing, the budget, resuming, and its mirror in MLflow."""

import json
import os
import shutil
import time
import typing
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from optuna.trial import TrialState

import unshaken
from ensembling.errors import InputError
from platform import tracking
from platform.budget import Budget
from platform.mlflow_store import OutageError
from platform.racing import falls_behind
from platform.records import FoldRecord, TrialRecord
from platform.sampling import Sampler
from platform.slots import share_out
from platform.space_parsing import parse_space
from platform.spec import SamplerName, Spec
from platform.tracking import LiveMirror, connect_to, open_store, trial_runs
from tests.samples import oof_of, prepared, quick, search_here, spec, unit_times
from trainables.messages import Report

CONDITIONAL = {
    "width": [8, 16, 32],
    "activation": ["leaky_relu", "silu"],
    "leak": {"range": [0.01, 0.33], "log": True},
    "augment": {"strength": {"range": [0, 1]}},
}


def sample(space, name, count, records=(), score=lambda point: point.get("augment.strength", 0)):
    records = list(records)
    sampler = Sampler(space, name, True, len(records), records)
    while count and (asked := sampler.ask(len(records))):
        point, is_default = asked
        value, is_pruned = score(point), len(records) % 4 == 3
        record = TrialRecord(
            number=len(records),
            space=space.name,
            family=space.family.name,
            choices=point,
            settings=space.settings(point).model_dump(mode="json"),
            is_default=is_default,
            state="pruned" if is_pruned else "complete",
            folds=[FoldRecord(score=value, units=[], seconds=1)],
            score=None if is_pruned else value,
        )
        sampler.tell(record)
        records.append(record)
        count -= 1
    return sampler, records


@pytest.mark.parametrize("name", typing.get_args(SamplerName))
def test_each_sampler_starts_at_the_default_keeps_conditions_and_resumes_with_new_points(name):
    space = parse_space("plain_cnn", CONDITIONAL)
    _, first = sample(space, name, 8)
    sampler, records = sample(space, name, 4, first)
    assert [record.is_default for record in records] == [True] + [False] * 11
    assert len({json.dumps(record.settings) for record in records}) == 12
    for record in records:
        assert ("leak" in record.choices) == (record.choices["activation"] == "leaky_relu")
    told = [trial.state for trial in sampler.study.trials if trial.state != TrialState.FAIL]
    assert (told.count(TrialState.PRUNED), told.count(TrialState.COMPLETE)) == (3, 9)


def test_tpe_finds_the_good_end_of_a_range():
    _, records = sample(parse_space("plain_cnn", CONDITIONAL), "tpe", 40)
    assert np.median([record.choices["augment.strength"] for record in records[20:]]) > 0.7


@pytest.mark.parametrize("name", typing.get_args(SamplerName))
def test_a_finite_space_is_tried_once_through(name):
    space = parse_space(
        "plain_cnn", {"activation": ["leaky_relu", "silu"], "leak": [0.1, 0.2], "tta": [1, 2]}
    )
    sampler, records = sample(space, name, 100)
    assert len({json.dumps(record.settings) for record in records}) == len(records) == 6
    assert not sampler.has_more()


def test_trials_outside_a_narrowed_space_stay_out_of_its_study():
    _, records = sample(parse_space("plain_cnn", CONDITIONAL), "random", 12)
    sampler, _ = sample(
        parse_space("plain_cnn", CONDITIONAL | {"width": [16, 32]}), "tpe", 0, records
    )
    assert 0 < len(sampler.study.trials) == sum(record.choices["width"] != 8 for record in records)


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


def test_each_trial_is_one_run_even_after_an_outage_a_crash_and_a_move(
    images, tmp_path, monkeypatch
):
    space = quick("plain_cnn", activation=["leaky_relu", "silu"])
    tree, out = spec(images, {"plain_cnn": space}, race=False), tmp_path / "a 100% café"
    stopped = search_here(tree, out, until=lambda d: bool(d.records and d.records[0].folds))
    said, store = [], connect_to(stopped.workspace)
    mirror = LiveMirror(stopped.workspace, [], said.append)
    with monkeypatch.context() as outage:
        outage.setattr(type(store.client), "log_batch", lambda *_: 1 / 0)
        mirror.follow(stopped.records[0])
        while not said:
            time.sleep(0.01)
    mirror.close()
    assert trial_runs(stopped.workspace, store)[0].info.status == "RUNNING"

    driver = search_here(tree, out)
    unshaken.blend(out)
    moved = shutil.move(out, tmp_path / "moved")
    workspace = prepared(tree, moved).workspace
    store = open_store(workspace)
    runs = trial_runs(workspace, store)
    assert len(store.client.search_runs([store.experiment_id])) == 3  # Two trials and the blend.
    assert [run.info.status for run in runs.values()] == ["FINISHED"] * 2
    leaky, silu = runs[0].data, runs[1].data
    assert ("leak" in leaky.params, "leak" in silu.params) == (True, False)
    assert (leaky.metrics["score"], leaky.params["augment.strength"]) == (
        driver.records[0].score,
        str(driver.records[0].settings["augment"]["strength"]),
    )
    for name, points in (("fold_score", 3), ("fold_2/train_loss", 2), ("fold_0/valid_loss", 2)):
        assert len(store.client.get_metric_history(runs[0].info.run_id, name)) == points
    file = store.client.download_artifacts(runs[0].info.run_id, "oof.parquet", str(tmp_path))
    driver.workspace = workspace
    assert np.array_equal(pd.read_parquet(file)[["ant", "bee", "cat"]], oof_of(driver))


@pytest.mark.parametrize("name", ["tpe", "gp"])
def test_a_sampler_learns_to_avoid_what_diverges(name):
    """The score rises right up to the edge, which draws a sampler that ignores failures over it."""
    space = parse_space("plain_cnn", {"leak": {"range": [0, 0.9]}, "dropout": {"range": [0, 0.9]}})

    def n_failed(trouble):
        sampler, failures = Sampler(space, name, True, 0, []), []
        for number in range(24 if name == "gp" else 80):
            point, _ = sampler.ask(number)
            failures.append(point["leak"] > 0.4)
            outcome = {"state": "complete", "score": point["leak"]}
            outcome = {"state": "failed", "trouble": trouble} if failures[-1] else outcome
            names = {"space": space.name, "family": space.name, "choices": point, "settings": point}
            sampler.tell(TrialRecord(number=number, **names, **outcome))
        return np.mean(failures[len(failures) // 2 :])

    assert n_failed("diverged") < min(0.5, n_failed(None) - 0.2)


def test_a_trial_stored_before_a_setting_existed_is_not_tried_again(images, tmp_path):
    driver = search_here(spec(images), tmp_path)
    del driver.records[0].settings["compile"]
    driver.workspace.save_trial(driver.records[0])
    assert not prepared(spec(images), tmp_path).has_work()


def test_mlflow_catches_up_by_itself_and_a_run_made_twice_is_one(images, tmp_path, monkeypatch):
    monkeypatch.setattr(tracking, "_SECONDS_BETWEEN_TRIES", 0.01)
    driver = search_here(spec(images), tmp_path)
    workspace, store, said = driver.workspace, connect_to(driver.workspace), []
    client, create = type(store.client), type(store.client).create_run

    def down(*_):
        raise OutageError("down")

    with monkeypatch.context() as outage:
        outage.setattr(tracking, "connect_to", down)
        with pytest.raises(OutageError), mock.patch.dict(os.environ, MLFLOW_TRACKING_URI="wrong"):
            LiveMirror(workspace, [], said.append)
        mirror = LiveMirror(workspace, driver.records, said.append)
        while not said:
            time.sleep(0.01)
        monkeypatch.setattr(client, "create_run", lambda *a: [create(*a), create(*a)][1])
    while not store.client.search_runs([store.experiment_id], "attributes.status = 'FINISHED'"):
        time.sleep(0.05)
    mirror.close()
    runs = open_store(workspace).client.search_runs([store.experiment_id])
    assert ([run.info.status for run in runs], len(said)) == (["FINISHED"], 1)


@pytest.mark.parametrize("changes", [{}, {"folds": 2}], ids=["the same", "changed"])
def test_a_search_killed_before_its_first_fold_leaves_no_run_behind(changes, images, tmp_path):
    from platform.tracking import Mirror, connect_to

    killed = search_here(
        spec(images), tmp_path, until=lambda d: d.records and d.records[0].resolved
    )
    store = connect_to(killed.workspace)
    Mirror(killed.workspace, store).update(killed.records[0], is_live=True)
    search_here(spec(images, **changes), tmp_path)
    unshaken.blend(tmp_path)
    runs = store.client.search_runs([store.experiment_id], "tags.`unshaken.kind` = 'trial'")
    assert sorted(run.info.status for run in runs) == ["FINISHED", *["KILLED"] * len(changes)]

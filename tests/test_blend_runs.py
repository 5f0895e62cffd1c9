"""Members that are MLflow runs: logging one's own, choosing among them, and the blend's run."""

import json
from dataclasses import replace
from urllib.parse import quote

import pandas as pd
import pytest

import unshaken
from benchmarks.blend_data import competition, write_competition
from ensembling.errors import InputError
from ensembling.prediction_files import prediction_frame
from ensembling.runs import KIND_TAG, MEMBERS_TAG, SEARCH_TAG, STATE_TAG, Shelf, choose_runs
from platform.mlflow_store import connect
from platform.own_members import log_member
from platform.tracking import open_store
from platform.workspace import Manifest, Workspace
from trainables.data.problem_files import write_problem

PROBLEM, MEMBERS = competition("auc", n_test=100)


def search_in(folder, uri=None, **changes):
    """A search's folder with no trials of its own."""
    workspace = Workspace(folder)
    workspace.data.mkdir(parents=True)
    write_problem(workspace.data, replace(PROBLEM, **changes))
    fields = {"data_key": "", "sources": {}, "contents": "", "blend": {"draws": 64}}
    workspace.save_manifest(
        Manifest(id=folder.name, experiment="shared", tracking_uri=uri, **fields)
    )
    return workspace


@pytest.fixture(scope="module")
def two_searches(tmp_path_factory):
    """Both in one experiment of one store: m00 to m02 belong to the first, m03 to the second."""
    root = tmp_path_factory.mktemp("searches")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        patch.chdir(root)  # A SQLite store keeps a new experiment's artifacts in ./mlruns.
        # There are no networks here to export.
        patch.setattr("platform.export.export_members", lambda *_: None)
        first = search_in(root / "first", holdout=PROBLEM.solution, notes=("Simulated.",))
        store = open_store(first)
        second = search_in(root / "second", store.uri)
        run_ids = {}
        for at, member in enumerate(MEMBERS):
            oof = prediction_frame(PROBLEM, "oof", member.oof)[::-1]
            extra = {"out": first.root, "holdout": member.test} if at < 3 else {"out": second.root}
            run_ids[member.name] = log_member(
                member.name, oof, member.test, settings={"depth": at}, **extra
            )
        tags = {KIND_TAG: "member", STATE_TAG: "pruned", SEARCH_TAG: "first", "keep": "yes"}
        store.client.create_run(store.experiment_id, tags=tags, run_name="pruned")
        store.client.set_tag(run_ids["m00"], "keep", "yes")
        store.client.set_tag(run_ids["m01"], "keep", "it's not")
        yield first, second, store, run_ids


def compare_url(*run_ids):
    return f"http://127.0.0.1:5000/#/compare-runs?runs={quote(json.dumps(run_ids))}&experiments=[1]"


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ([], "m00 m01 m02"),
        (["m02, m00"], "m00 m02"),
        (["m02", "m0[12]"], "m01 m02"),
        (["keep"], "m00 m01"),
        (["tag:keep=yes"], "m00"),
        (["keep=it's not"], "m01"),
        (["params.depth != '1' and metrics.score > 0.5"], "m00 m02"),
        (["http://x/#/experiments/1/runs?searchFilter=params.depth+%3D+%272%27&a=b"], "m02"),
        (lambda ids: [compare_url(ids["m03"], ids["m01"])], "m01 m03"),
    ],
)
def test_every_way_of_choosing_members(choice, expected, two_searches):
    *_, store, run_ids = two_searches
    shelf = Shelf(store.client, [store.experiment_id], ["first"])
    found, _ = choose_runs([shelf], choice(run_ids) if callable(choice) else choice)
    assert [run.info.run_name for _, run in found] == expected.split()


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ("kep", "Did you mean 'keep'"),
        ("pruned", "no complete trial or member is among pruned"),
        ("metrics.score > 2", "No run passes"),
        ("metrics.score >> x", "MLflow refused the filter"),
        (compare_url("0" * 32), "another MLflow store"),
        ("http://x/#/experiments/1", "names no runs"),
    ],
)
def test_a_choice_of_nothing_says_why(choice, message, two_searches):
    with pytest.raises(InputError, match=message):
        unshaken.blend(two_searches[0].root, members=choice)


def test_a_blend_is_a_run_that_links_to_its_members(two_searches):
    first, _, store, run_ids = two_searches
    result = unshaken.blend(first.root, members="keep", method="mean")
    assert result.members == {"m00": 0.5, "m01": 0.5}
    assert result.holdout_score == result.solution_score > 0.75
    assert [note.split()[0] for note in result.notes] == ["Simulated.", "Only", "This"]

    run = store.client.search_runs([store.experiment_id], f"tags.`{KIND_TAG}` = 'blend'")[0]
    assert (run.info.status, run.data.metrics["score"]) == ("FINISHED", result.score)
    assert json.loads(run.data.tags[MEMBERS_TAG]) == [run_ids["m00"], run_ids["m01"]]
    assert f"/runs/{run_ids['m01']})" in run.data.tags["mlflow.note.content"]
    assert "report.html" in [file.path for file in store.client.list_artifacts(run.info.run_id)]


def test_runs_of_several_searches_blend_with_or_without_a_search(two_searches, tmp_path):
    first, second, store, _ = two_searches
    joint = unshaken.blend(first.root, with_searches=second.root, method="mean")
    assert list(joint.members) == ["m00", "m01", "m02", "m03"]
    assert joint.holdout_score is None

    write_competition(tmp_path, PROBLEM, [])
    labels = {"target": tmp_path / "target.csv", "metric": "auc", "tracking_uri": store.uri}
    with pytest.raises(InputError, match="Did you mean 'shared'"):
        unshaken.blend(tmp_path / "out", experiments="share", **labels)
    with pytest.raises(InputError, match="holds a search"):
        unshaken.blend(first.root, experiments="shared", **labels)
    alone = unshaken.blend(
        tmp_path / "out", experiments="shared", method="mean", draws=64, **labels
    )
    assert alone.score == joint.score
    assert pd.read_csv(alone.out / "submission.csv").equals(
        pd.read_csv(first.root / "submission.csv")
    )


def test_logging_a_name_again_replaces_the_member(two_searches, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_competition(tmp_path, PROBLEM, MEMBERS[:2])
    where = {"target": "target.csv", "metric": "auc", "tracking_uri": two_searches[2].uri}
    for file in ("oof_m00.csv", "oof_m01.csv"):
        run_id = log_member("mine", f"predictions/{file}", experiment="own", **where)
    store = connect(tmp_path, "own", where["tracking_uri"])
    assert [run.info.run_id for run in Shelf(store.client, [store.experiment_id]).runs()] == [
        run_id
    ]


def test_a_member_is_checked_before_it_is_logged(two_searches):
    first, member = two_searches[0].root, MEMBERS[0]
    with pytest.raises(InputError, match="the oof table of short has 399 rows"):
        log_member("short", member.oof[1:], member.test, out=first)
    with pytest.raises(InputError, match="no test predictions for half"):
        log_member("half", member.oof, out=first)
    with pytest.raises(InputError, match="Say where the member goes"):
        log_member("lost", member.oof)

"""The leaderboard in the MLflow UI, from the stored figures to the whole trip in a browser."""

import json
import shutil
import signal
import socket
import subprocess
import sys
import time
from unittest import mock
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import psutil
import pytest
from playwright.sync_api import expect

import unshaken
from ensembling.diagnostics import contributions, error_correlations
from ensembling.errors import InputError
from ensembling.runs import Shelf
from platform import blending, board
from platform.tracking import connect_to
from platform.workspace import Workspace
from tests import browser, samples


def blend(out, **options):
    """The result, and the outcome behind it."""
    with mock.patch.object(blending.BlendResult, "of", wraps=blending.BlendResult.of) as spy:
        result = unshaken.blend(out, draws=20, **options)
    return result, spy.call_args.args[0]


def runs_of(out):
    store = connect_to(Workspace(out))
    return {run.info.run_name: run for run in Shelf(store.client, [store.experiment_id]).runs()}


def origin(url):
    return f"http://{urlsplit(url).netloc}"


def fetch(url, **headers):
    with build_opener(ProxyHandler({})).open(Request(url, headers=headers)) as response:
        return response.read()


@pytest.fixture(scope="module")
def searched(images, tmp_path_factory):
    """Four complete trials, a pruned one and a failed one, blended once. Do not change it."""
    out = tmp_path_factory.mktemp("ui") / "out"
    space = samples.quick("plain_cnn", width=[4, 8], learning_rate={"range": [0.002, 0.03]})
    samples.search_here(samples.spec(images, {"plain_cnn": space}, trials=4, race=False), out)
    workspace = Workspace(out)
    first = workspace.trials()[0]
    for number, state in ((4, "pruned"), (5, "failed")):
        ended = {"number": number, "state": state, "score": None, "folds": first.folds[:1]}
        workspace.save_trial(first.model_copy(update=ended))
    return out, *blend(out, method="mean")


@pytest.fixture
def out(searched, tmp_path):
    return shutil.copytree(searched[0], tmp_path / "out")


@pytest.fixture(scope="module")
def served(searched, tmp_path_factory):
    """The UI on a folder that has moved since its runs were written, to an awkward name."""
    folder = tmp_path_factory.mktemp("served")
    connect_to(Workspace(shutil.copytree(searched[0], folder / "before")))
    out = (folder / "before").rename(folder / "my résumé #2")
    with unshaken.ui(out) as ui:
        yield out, ui
    assert ui.process.poll() is not None


def test_each_trial_has_its_place_in_the_blend(searched):
    out, result, outcome = searched
    runs, names = runs_of(out), list(result.members)
    gains, correlations = contributions(outcome, names), error_correlations(outcome, names)[-1]
    assert len(names) == 4
    for at, name in enumerate(names):
        metrics = runs[name].data.metrics
        assert metrics[board.WEIGHT] == 0.25
        assert metrics[board.GAIN] == pytest.approx(gains[name], rel=0.01)
        assert metrics[board.CORRELATION] == pytest.approx(correlations[at], rel=0.01)
    assert board.WEIGHT not in runs["plain_cnn-004"].data.metrics


def test_a_narrower_blend_leaves_no_stale_figure_and_a_repeat_writes_nothing(out, monkeypatch):
    monkeypatch.setattr(board, "MOST_COMPARED", 1)
    before = runs_of(out)
    for _ in range(2):
        blend(out, members="plain_cnn-000,plain_cnn-001", method="mean")
    runs = runs_of(out)
    weights = [runs[f"plain_cnn-00{n}"].data.metrics[board.WEIGHT] for n in range(4)]
    assert weights == [0.5, 0.5, 0, 0]
    left_out = runs["plain_cnn-003"]
    earlier = before["plain_cnn-003"].data.metrics[board.CORRELATION]
    assert left_out.data.metrics[board.GAIN] == 0
    assert -1 < left_out.data.metrics[board.CORRELATION] < 1
    assert left_out.data.metrics[board.CORRELATION] != earlier
    client = connect_to(Workspace(out)).client
    assert len(client.get_metric_history(left_out.info.run_id, board.WEIGHT)) == 2


def test_only_the_best_trials_and_the_members_are_written_to(out, monkeypatch):
    monkeypatch.setattr(board, "MOST_COMPARED", 1)
    (out / "mlflow.db").unlink()
    complete = [record for record in Workspace(out).trials() if record.state == "complete"]
    best, *_, worst = (record.name for record in sorted(complete, key=lambda r: r.score))
    blend(out, members=worst)
    written = {name for name, run in runs_of(out).items() if board.WEIGHT in run.data.metrics}
    assert written == {best, worst}


@pytest.mark.parametrize(("metric", "ascending"), [("log_loss", True), ("accuracy", False)])
def test_the_view_sorts_in_the_metrics_direction_and_fits_a_tag(
    images, tmp_path, metric, ascending
):
    workspace = samples.prepared(samples.spec(images, metric=metric), tmp_path / "out").workspace
    store = mock.Mock()
    record = mock.Mock(choices={f"section.a_rather_long_setting_{n}": n for n in range(100)})
    board.store_views(store, workspace, [record])
    trials = store.client.set_experiment_tag.call_args_list[0].args[2]
    assert json.loads(trials)["orderByAsc"] is ascending
    assert len(trials) < 5000


def test_tick_tag_blend_and_read_the_report(served, tmp_path):
    out, ui = served
    complete = [record for record in Workspace(out).trials() if record.state == "complete"]
    ranked = [record.name for record in sorted(complete, key=lambda record: record.score)]
    with browser.open_page() as (page, outside):
        rows = browser.open_table(page, ui.url, board.GAIN)
        page.screenshot(path=tmp_path / "trials.png")
        assert [row["Run Name"] for row in rows[:4]] == ranked
        assert {row["unshaken.state"] for row in rows[4:]} == {"pruned", "failed"}
        for column in ("score", board.GAIN, board.CORRELATION, "seconds", "width", "learning_rate"):
            assert all(abs(float(row[column])) > 0 for row in rows[:4])
        assert "epochs" not in rows[0]

        chosen = {ranked[0], ranked[2]}
        browser.tick(page, chosen)
        browser.tag_ticked(page, "keep")
        while sum("keep" in run.data.tags for run in runs_of(out).values()) < len(chosen):
            page.wait_for_event("response")  # Each run is tagged by a request of its own.
        assert set(blend(out, members="keep", method="mean")[0].members) == chosen

        rows = browser.open_table(page, ui.url, board.GAIN)
        assert {row["Run Name"] for row in rows if row[board.WEIGHT] == "0.5"} == chosen
        browser.tick(page, ranked[1:4])
        page.get_by_role("button", name="Compare", exact=True).click()
        page.wait_for_url(lambda url: "compare-runs" in url)
        assert set(blend(out, members=page.url, method="mean")[0].members) == set(ranked[1:4])

        rows = browser.open_table(page, ui.blends_url, "interval_low")
        page.screenshot(path=tmp_path / "blends.png")
        listed = [(row["Run Name"], row["members"]) for row in rows]
        assert listed == [("blend-003", "3"), ("blend-002", "2"), ("blend-001", "4")]
        page.get_by_role("link", name="blend-002").click()
        expect(page.get_by_role("link", name=ranked[2])).to_be_visible()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("report.html", exact=True).first.click()
        expect(page.frame_locator("iframe").locator("body")).to_contain_text(ranked[2])
        page.screenshot(path=tmp_path / "report.png")
        assert outside == []


def test_a_moved_folder_serves_its_earlier_artifacts(served):
    out, ui = served
    run_id = runs_of(out)["blend-001"].info.run_id
    summary = fetch(f"{origin(ui.url)}/get-artifact?run_uuid={run_id}&path=summary.json")
    assert len(json.loads(summary)["members"]) == 4


def test_the_server_is_one_process_on_loopback_with_telemetry_off(served):
    _, ui = served
    process = psutil.Process(ui.process.pid)
    assert process.children() == []
    assert {connection.laddr.ip for connection in process.net_connections()} == {"127.0.0.1"}
    telemetry = json.loads(fetch(f"{origin(ui.url)}/ajax-api/3.0/mlflow/ui-telemetry"))
    assert telemetry["disable_ui_telemetry"]
    with pytest.raises(HTTPError, match="403"):
        fetch(origin(ui.url), Host="elsewhere.example")


def test_a_search_that_tracks_to_a_server_gets_a_link_there(served, out):
    server = origin(served[1].url)
    workspace = Workspace(out)
    shutil.rmtree(workspace.trial_folder)
    remote = {"tracking_uri": server.replace("//", "//me:secret@"), "experiment": "remote"}
    workspace.save_manifest(workspace.manifest.model_copy(update=remote))
    with unshaken.ui(out) as ui:
        assert ui.process is None
        assert ui.url.startswith(f"{server}/#/experiments/2/runs?")
    key = ui.url.rpartition("viewStateShareKey=")[2]
    tags = connect_to(workspace).client.get_experiment("2").tags
    assert f"mlflow.sharedViewState.{key}" in tags


def test_bad_folders_and_ports_are_refused(out, tmp_path):
    with pytest.raises(InputError, match="not the output folder of a search"):
        unshaken.ui(tmp_path / "nothing")
    assert not (tmp_path / "nothing").exists()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for port in (taken.getsockname()[1], 70_000):
            with pytest.raises(InputError, match=f"Cannot listen on port {port}"):
                unshaken.ui(out, port)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_command_prints_the_link_and_leaves_no_process(served, out, ending):
    command = [sys.executable, "-c", "from platform.cli import main; main()", "ui", str(out)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as cli:
        try:
            printed = ""
            while "Ctrl-C" not in printed:
                printed += next(cli.stdout)
            (server,) = psutil.Process(cli.pid).children(recursive=True)
            url = next(word for word in printed.split() if "viewStateShareKey" in word)
            assert origin(url) != origin(served[1].url)
            assert fetch(f"{origin(url)}/health") == b"OK"
            assert f"unshaken blend {out} --members keep" in printed
        finally:
            cli.send_signal(ending)
    assert cli.returncode == (0 if ending == signal.SIGTERM else -ending)
    for _ in range(600):
        if has_ended(server):
            break
        time.sleep(0.1)
    assert has_ended(server)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
